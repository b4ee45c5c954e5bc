"""One transaction: its phase, all that is known about it, and every change to either.

Theory of operation
-------------------
A session has at most one Transaction, from just after Postgres has accepted BEGIN until the proxy has seen it end.
Other modules read its fields, and change them only through the methods here.

    WRAPPED ---> EXPLICIT ---> MEASURING ---> COMMITTING ---> COMMITTED
       |                          ^               |
       +--------------------------+               +---> IN_DOUBT

    any of those four ---> ROLLING_BACK ---> ROLLED_BACK

Statements run in the first two phases. In MEASURING the rows are counted and judged, and a person may be asked. Nothing
leads from there back to running statements, so what was counted is what commits. COMMITTING starts when the seal and
COMMIT are sent: if the connection is lost before their answer, nobody knows whether it committed.

A failed statement is not a phase. Postgres says in each ReadyForQuery whether the transaction has failed, and a
savepoint may revive it, so `Backend.status` is the one place that knows.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from pginterlock.gates.call import Call
from pginterlock.gates.needs import Needs
from pginterlock.gates.transcript import Transcript
from pginterlock.holds.grants import Grant
from pginterlock.holds.retry_store import Filter
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.verdict import ALLOW, Match, Verdict
from pginterlock.radius.measure import Key, Leaf
from pginterlock.radius.schema import SchemaWatch
from pginterlock.upstream.backend import StateUnknown


class Phase(StrEnum):
    WRAPPED = "wrapped"  # the proxy began it, and will end it with the Query or the batch
    EXPLICIT = "explicit"  # the client has sent BEGIN
    MEASURING = "measuring"
    COMMITTING = "committing"
    ROLLING_BACK = "rolling back"
    COMMITTED = "committed"
    ROLLED_BACK = "rolled back"
    IN_DOUBT = "in doubt"


_NEXT = {
    Phase.WRAPPED: {Phase.EXPLICIT, Phase.MEASURING, Phase.ROLLING_BACK},
    Phase.EXPLICIT: {Phase.EXPLICIT, Phase.MEASURING, Phase.ROLLING_BACK},  # a second BEGIN only warns
    Phase.MEASURING: {Phase.COMMITTING, Phase.ROLLING_BACK},
    Phase.COMMITTING: {Phase.COMMITTED, Phase.IN_DOUBT, Phase.ROLLING_BACK},
    Phase.ROLLING_BACK: {Phase.ROLLING_BACK, Phase.ROLLED_BACK},  # a connection that is closing tries again
}


class Spent(NamedTuple):
    ticket: Ticket
    refundable: bool  # a rollback takes back all that it allowed


class Chain(NamedTuple):
    """What AND CHAIN passes from one transaction to the next."""

    characteristics: str  # as BEGIN takes them
    writable: bool


class Transaction:
    # What it has run.
    savepoints: tuple[tuple[str, int], ...] = ()  # each open one's name, and the transcript's length when it was set
    statements = 0  # other than BEGIN, COMMIT and known reads
    second_begin = False
    own_catalog: bool | None = None  # it sees a catalog that other sessions do not; None until that is known
    may_write_at_commit = False  # a holdable cursor of its own could undo the seal
    blind = False  # something ran while track_counts was off
    verdict = ALLOW  # everything that matched on the way
    widened: tuple[Filter, ...] = ()  # the filters that its retries turned out to widen

    # What people have allowed.
    spent: tuple[Spent, ...] = ()
    unapproved = False  # something ran on the policy's word alone
    covered: Mapping[Leaf, int] = {}  # rows that approved statements changed, within their ceilings
    overruns: tuple[Match, ...] = ()  # and the ceilings that they passed
    grant: Grant | None = None
    granted_for: tuple[Match, ...] = ()

    # Taken ahead of COMMIT, and given back if it does not happen.
    budget_charged = 0
    grants_charged: tuple[tuple[Grant, int], ...] = ()

    # For the record.
    changes: Mapping[Key, int | None] = {}
    record_id: str | None = None

    def __init__(self, explicit: bool, writable: bool, chain: Chain | None = None) -> None:
        self.phase = Phase.EXPLICIT if explicit else Phase.WRAPPED
        self.explicit = explicit  # it has been in that phase
        self.writable = writable
        self.needs_measure = writable  # it has been writable, or has run something that could make it so
        self.chain = chain  # set if AND CHAIN began it
        self.transcript = Transcript()
        self.schema = SchemaWatch()

    def move_to(self, phase: Phase) -> None:
        if phase not in _NEXT.get(self.phase, ()):
            raise StateUnknown(f"a transaction cannot go from {self.phase} to {phase}")
        self.phase = phase

    @property
    def known_as(self) -> str:
        """What the agent takes it for."""
        return "transaction" if self.explicit else "statement" if self.statements <= 1 else "batch"

    # ---- WRAPPED and EXPLICIT

    def begun_again(self) -> None:
        """The client has sent BEGIN within it."""
        self.move_to(Phase.EXPLICIT)
        self.second_begin, self.explicit = self.explicit, True

    def set_read_only(self, read_only: bool | None) -> None:
        if read_only is not None:
            self.needs_measure |= not read_only
            if not self.savepoints:  # within one, the change ends with it
                self.writable = not read_only

    def set_own_catalog(self, own: bool) -> None:
        self.own_catalog = own

    def saved(self, name: str) -> None:
        self.savepoints += ((name, len(self.transcript)),)

    def released(self, name: str) -> None:
        self.savepoints = self.savepoints[: self._latest(name)]

    def rolled_back_to(self, name: str, call: Call) -> None:
        self.savepoints = self.savepoints[: self._latest(name) + 1]
        self.transcript.rolled_back(call, self.savepoints[-1][1])

    def _latest(self, name: str) -> int:
        for index in reversed(range(len(self.savepoints))):
            if self.savepoints[index][0] == name:
                return index
        raise StateUnknown("lost track of the transaction's savepoints")

    def controlled(self) -> None:
        """A savepoint statement or SET TRANSACTION is about to run."""
        self.statements += 1

    def read(self, text: str) -> None:
        """A plain read, or a Query of several, is about to run."""
        self.transcript.reads.append(text)

    def starting(self, call: Call, counting: bool) -> None:
        """Any other statement is about to be estimated and run. `counting`: track_counts is on."""
        self.statements += 1
        if call.plan.plain:
            self.read(call.text)
        else:
            self.needs_measure = True
            if not counting and call.plan.needs is not Needs.NOTHING:
                self.blind = True

    def declared_holdable(self) -> None:
        self.may_write_at_commit = True

    def ran(self, call: Call, verdict: Verdict, approved: bool, loosened: Iterable[Filter]) -> None:
        """`approved`: by a ticket."""
        if call.plan.plain:
            return
        self.transcript.add(call)
        if verdict.matches:
            self.verdict |= verdict
        if not approved:
            self.unapproved = self.unapproved or call.plan.needs is not Needs.NOTHING
            for last in loosened:
                if call.rows is not None and call.rows > max(last.rows, 1):
                    self.widened += (last,)

    def cover(self, rows: Mapping[Leaf, int], overruns: Iterable[Match]) -> None:
        self.covered = {leaf: self.covered.get(leaf, 0) + rows.get(leaf, 0) for leaf in (*self.covered, *rows)}
        self.overruns += tuple(overruns)

    # ---- Those two and MEASURING

    def approved(self, ticket: Ticket, *, refundable: bool) -> None:
        self.spent += (Spent(ticket, refundable),)

    def granted(self, grant: Grant, matches: tuple[Match, ...], rows_charged: int) -> None:
        self.grant = grant
        self.granted_for += matches
        if rows_charged:
            self.grants_charged += ((grant, rows_charged),)

    # ---- MEASURING

    def measured(self, changes: Mapping[Key, int | None]) -> None:
        self.changes = changes

    def charged(self, rows: int) -> None:
        self.budget_charged = rows

    def judged(self, verdict: Verdict) -> Verdict:
        """Add Measure's verdict. Returns the part of it that no statement had met before."""
        news = Verdict.of(*(match for match in verdict.matches if match not in self.verdict.matches))
        self.verdict |= verdict
        return news

    def committing(self, record_id: str | None) -> None:
        self.move_to(Phase.COMMITTING)
        self.record_id = record_id

    # ---- Once it cannot commit. Each returns what is owed, and returns it only once.

    def take_budget(self) -> int:
        rows, self.budget_charged = self.budget_charged, 0
        return rows

    def take_grants(self) -> tuple[tuple[Grant, int], ...]:
        charged, self.grants_charged = self.grants_charged, ()
        return charged

    def take_spent(self) -> Spent | None:
        """One at a time, so that a connection which is closed meanwhile can give back the rest."""
        last, self.spent = self.spent[-1:], self.spent[:-1]
        return last[0] if last else None
