"""What the gates know about one open transaction."""

from dataclasses import dataclass, field

from pginterlock.gates.transcript import Transcript
from pginterlock.holds.grants import Grant
from pginterlock.holds.retry_store import Filter
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.verdict import ALLOW, Match, Verdict
from pginterlock.radius.measure import Key, Leaf
from pginterlock.radius.schema import SchemaWatch


@dataclass(frozen=True, slots=True)
class Spent:
    ticket: Ticket
    refundable: bool  # a rollback takes back all that it allowed


@dataclass(slots=True)
class Transaction:
    explicit: bool  # the client sent BEGIN; otherwise the proxy wrapped its statements
    writable: bool
    measured: bool  # it has been writable, or has run something that could make it so
    routine: bool = False  # it has run nothing but known reads and routine writes
    savepoints: list[str] = field(default_factory=list)
    saved_at: list[int] = field(default_factory=list)  # for each savepoint, the transcript's length
    second_begin: bool = False
    statements: int = 0  # other than BEGIN and plain reads
    transcript: Transcript = field(default_factory=Transcript)
    schema: SchemaWatch = field(default_factory=SchemaWatch)
    may_write_at_commit: bool = False  # a holdable cursor of its own could undo the read-only seal
    blind: bool = False  # something ran while track_counts was off

    verdict: Verdict = ALLOW  # everything that matched on the way
    spent: list[Spent] = field(default_factory=list)
    unapproved: bool = False  # something ran on the policy's word alone
    covered: dict[Leaf, int] = field(
        default_factory=dict
    )  # rows that approved statements changed, within their ceilings
    overruns: list[Match] = field(default_factory=list)
    widened: list[Filter] = field(default_factory=list)  # found only once the statement had run
    grant: Grant | None = None
    granted_for: tuple[Match, ...] = ()

    # Taken ahead of COMMIT, and given back if it does not happen.
    budget_charged: int = 0
    grants_charged: list[tuple[Grant, int]] = field(default_factory=list)

    # Set by Measure, for the record.
    changes: dict[Key, int | None] = field(default_factory=dict)
    record_id: str | None = None

    @property
    def unit(self) -> str:
        """What the agent knows it as."""
        return "transaction" if self.explicit else "statement" if self.statements <= 1 else "batch"
