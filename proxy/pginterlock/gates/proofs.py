"""Which of one session's transactions have a proof, and when it is worth making one. See `radius/proof.py`."""

from pginterlock.bounded import Bounded
from pginterlock.gates.transaction import Transaction
from pginterlock.radius.backend import BackendError
from pginterlock.radius.proof import Access, Proof, prove
from pginterlock.upstream.own_queries import OwnQueries

# The commits of a kind to let pass before a proof is tried: at first, after one has lapsed, and after finding none.
# A new backend takes about as long over one as it would over 75 walks of the lock table.
AT_FIRST, AFTER_A_LAPSE, AFTER_NONE = 32, 64, 4096

Accesses = frozenset[Access]


class Proofs:
    def __init__(self, queries: OwnQueries) -> None:
        self.due: Accesses | None = None  # `make` should be called before the next transaction
        self._queries = queries
        self._proofs: Bounded[Accesses, Proof | None] = Bounded(256)  # None: it has lapsed
        self._waits: Bounded[Accesses, int] = Bounded(256)

    def of(self, transaction: Transaction) -> Proof | None:
        """For one that is about to commit on a forecast."""
        accesses, since = transaction.accesses, transaction.proof_since
        if not accesses:
            return None
        if (proof := self._proofs.get(accesses)) is None:
            if self._waits.put(accesses, self._waits.get(accesses, AT_FIRST) - 1) <= 0:
                self.due = accesses
        elif since > proof.made:
            self.lapsed(accesses)
        elif proof.types_built_in or not since:
            return proof
        return None

    def lapsed(self, accesses: Accesses | None) -> None:
        if accesses and self._proofs.get(accesses):
            self._proofs.put(accesses, None)
            self._waits.put(accesses, AFTER_A_LAPSE)

    async def make(self) -> None:
        accesses, self.due = self.due, None
        assert accesses is not None
        self._waits.put(accesses, AFTER_NONE)
        if accesses not in self._proofs and not self._queries.has_room:
            return  # a statement that is not kept prepared has a new stamp each time
        try:
            if proof := await prove(self._queries, accesses):
                self._proofs.put(accesses, proof)
        except BackendError:
            pass  # the role may not read some catalog, or the server has no XML. A client's cancel is still noted.
