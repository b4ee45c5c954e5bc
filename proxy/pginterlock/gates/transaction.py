"""One transaction: its phase, all that is known about it, and every change to either.

Theory of operation
-------------------
A session has at most one Transaction, from when its BEGIN is put in the outbox until the proxy has seen it end.
Other modules read its fields, and change them only through the methods here.

    WRAPPED ---> EXPLICIT ---> MEASURING ---> COMMITTING ---> COMMITTED, IN_DOUBT
    WRAPPED ---> MEASURING
    WRAPPED, EXPLICIT <---> FORECAST ---> COMMITTED, IN_DOUBT
    any that is not an end ---> ROLLING_BACK ---> ROLLED_BACK

Statements run in WRAPPED and EXPLICIT. In MEASURING the rows are counted and judged, and a person may be asked. Nothing
leads from there back to running statements, so what was counted is what commits. COMMITTING starts when the seal and
COMMIT are sent: if the connection is lost before their answer, nobody knows whether it committed.

FORECAST is those two in one round trip. The count is sent with the seal and COMMIT behind it, and Postgres skips both
unless it finds a measurement that the rules have already passed. If it skips them, the transaction is as it was.

A failed statement is not a phase. Postgres says in each ReadyForQuery whether the transaction has failed, and a
savepoint may revive it, so `Backend.status` is the one place that knows.
"""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from pginterlock.gates.call import Call
from pginterlock.gates.decision import Decision
from pginterlock.gates.needs import Needs
from pginterlock.gates.plan import Plan, Tag
from pginterlock.gates.recording import Recording
from pginterlock.gates.transcript import Transcript
from pginterlock.holds.grants import Grant
from pginterlock.holds.retry_store import Filter
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.subject import NO_SPEND, Spend
from pginterlock.policy.verdict import ALLOW, Match, Verdict
from pginterlock.radius.effects.watch import SchemaWatch
from pginterlock.radius.measure import Key, Leaf
from pginterlock.radius.proof import Access
from pginterlock.radius.share import Size
from pginterlock.record.commit_body import SnapshotBody
from pginterlock.upstream.backend import StateUnknown


class Phase(StrEnum):
    WRAPPED = "wrapped"  # the proxy began it, and will end it with the Query or the batch
    EXPLICIT = "explicit"  # the client has sent BEGIN
    FORECAST = "forecast"
    MEASURING = "measuring"
    COMMITTING = "committing"
    ROLLING_BACK = "rolling back"
    COMMITTED = "committed"
    ROLLED_BACK = "rolled back"
    IN_DOUBT = "in doubt"


_NEXT = {
    Phase.WRAPPED: {Phase.EXPLICIT, Phase.FORECAST, Phase.MEASURING, Phase.ROLLING_BACK},
    Phase.EXPLICIT: {Phase.EXPLICIT, Phase.FORECAST, Phase.MEASURING, Phase.ROLLING_BACK},
    Phase.FORECAST: {Phase.WRAPPED, Phase.EXPLICIT, Phase.COMMITTED, Phase.IN_DOUBT, Phase.ROLLING_BACK},
    Phase.MEASURING: {Phase.COMMITTING, Phase.ROLLING_BACK},
    Phase.COMMITTING: {Phase.COMMITTED, Phase.IN_DOUBT, Phase.ROLLING_BACK},
    Phase.ROLLING_BACK: {Phase.ROLLING_BACK, Phase.ROLLED_BACK},  # a connection that is closing tries again
}

_NO_ACCESSES = frozenset[Access]()


class Spent(NamedTuple):
    ticket: Ticket
    refundable: bool  # a rollback takes back all that it allowed
    lasting: bool = False  # something that it allowed has run, and outlasts a rollback


class Rehearsed(NamedTuple):
    """A held statement that has run ahead of its approval."""

    call: Call
    decision: Decision
    matches: tuple[Match, ...]
    key: str  # of the ticket that it would have had
    watched: bool  # no approved ticket has it among its statements
    exempt: bool = False  # one has, and exempts it from `give_way`


class JobStart(NamedTuple):
    """The transaction as it was when a job's ticket was spent."""

    counters: Mapping[Leaf, int]
    covered: Mapping[Leaf, int]
    tagged: Mapping[Tag, int]
    widened: tuple[Filter, ...]
    unapproved: bool


class Failure(NamedTuple):
    error: Exception
    call: Call | None


class Savepoint(NamedTuple):
    name: str
    calls: int  # the transcript's length when it was set
    tagged: Mapping[Tag, int]
    rehearsed: int


class Chain(NamedTuple):
    """What AND CHAIN passes from one transaction to the next."""

    characteristics: str  # as BEGIN takes them
    writable: bool


class Transaction:
    # What it has run.
    savepoints: tuple[Savepoint, ...] = ()  # those that are open
    statements = 0  # other than BEGIN, COMMIT and known reads
    second_begin = False
    stopped = False  # in observe mode: enforcement would not have let it come this far
    own_catalog: bool | None = None  # it sees a catalog that other sessions do not; None until that is known
    may_write_at_commit = False  # a holdable cursor of its own could undo the seal
    blind = False  # something ran while track_counts was off
    verdict = ALLOW  # everything that matched on the way
    widened: tuple[Filter, ...] = ()  # the filters that its retries turned out to widen
    sizes: Mapping[str, Size | None] = {}  # of tables, from before it wrote to them
    recording: Recording | None = None  # if the proxy could run it again by itself
    proof_since = 0.0  # the latest that `sends` was given
    dry_run = False  # its client has given up the right to commit it
    failure: Failure | None = None  # the latest error in it

    # What people have allowed.
    spent: tuple[Spent, ...] = ()
    unapproved = False  # something ran on the policy's word alone
    covered: Mapping[Leaf, int] = {}  # rows that approved statements changed, within their ceilings
    overruns: tuple[Match, ...] = ()  # and the ceilings that they passed; or holds that no rows would have lifted
    grant: Grant | None = None
    granted_for: tuple[Match, ...] = ()
    job_start: JobStart | None = None
    rehearsed: tuple[Rehearsed, ...] = ()  # and what they have yet to
    times_held: Mapping[bytes, int] = {}  # by `Question.alike`

    # Taken ahead of COMMIT, and given back if it does not happen.
    budget_charged = NO_SPEND
    grants_charged: tuple[tuple[Grant, int], ...] = ()

    # For the record.
    changes: Mapping[Key, int | None] = {}
    record_id: str | None = None
    snapshot: SnapshotBody | None = None

    def __init__(
        self,
        explicit: bool,
        writable: bool,
        chain: Chain | None = None,
        is_recent: Callable[[int], bool] = lambda _: False,
    ) -> None:
        self.phase = Phase.EXPLICIT if explicit else Phase.WRAPPED
        self.began = time.monotonic()
        self.explicit = explicit  # it has been in that phase
        self.writable = writable
        self.needs_measure = writable  # it has been writable, or has run something that could make it so
        self.chain = chain  # set if AND CHAIN began it
        # The rows that its command tags add up to. None once they are no guide to what it will measure.
        self.reported: dict[Leaf, int] | None = {}
        self.tagged: dict[Tag, int] = {}  # the same for every table, but only for what no ticket approved
        # Those of all that Postgres has been sent in it, even just to parse. None once anything had none.
        self.accesses: frozenset[Access] | None = _NO_ACCESSES
        self.transcript = Transcript()
        self.schema = SchemaWatch(is_recent)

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

    def record(self) -> None:
        self.recording = Recording()

    @property
    def is_recorded(self) -> bool:
        return self.recording is not None and self.recording.obstacle is None

    @property
    def on_trust(self) -> bool:
        """It has run a held statement that nobody has approved yet."""
        return any(each.watched for each in self.rehearsed)

    @property
    def exempt(self) -> bool:
        """From `give_way`."""
        by_ticket = any(each.ticket.exempt for each in self.spent) or any(each.exempt for each in self.rehearsed)
        return by_ticket or bool(self.grant and self.grant.exempt)

    def make_dry_run(self) -> None:
        self.dry_run = True

    def interrupted(self, error: Exception) -> None:
        self.failure, self.reported = Failure(error, None), None

    def lost_savepoints(self) -> None:
        self.savepoints = ()

    def set_own_catalog(self, own: bool) -> None:
        self.own_catalog = own

    def saved(self, name: str) -> None:
        self.savepoints += (Savepoint(name, len(self.transcript), dict(self.tagged), len(self.rehearsed)),)

    def released(self, name: str) -> None:
        self.savepoints = self.savepoints[: self._latest(name)]
        self.schema.released(len(self.savepoints))

    def rolled_back_to(self, name: str, call: Call) -> None:
        self.savepoints = self.savepoints[: self._latest(name) + 1]
        self.reported = None  # rows that were undone may stay counted
        self.tagged = dict(self.savepoints[-1].tagged)
        self.rehearsed = self.rehearsed[: self.savepoints[-1].rehearsed]
        self.failure = None
        self.transcript.rolled_back(call, self.savepoints[-1].calls)

    def _latest(self, name: str) -> int:
        for index in reversed(range(len(self.savepoints))):
            if self.savepoints[index].name == name:
                return index
        raise StateUnknown("lost track of the transaction's savepoints")

    def count_statement(self) -> None:
        """A savepoint statement or SET TRANSACTION is about to run."""
        self.statements += 1

    def sends(self, plan: Plan | None, proof_since: float = 0.0) -> None:
        """Postgres is about to parse, bind or run a statement.

        A parameter of a user's type may have a check or a cast. Where Postgres chose the types at some earlier time,
        only a proof that was made since has seen them. Infinity: no proof will do.
        """
        if plan is None or plan.accesses is None or self.accesses is None or proof_since == math.inf:
            self.accesses = None
        else:
            self.accesses = self.accesses | plan.accesses if self.accesses else plan.accesses
            if proof_since > self.proof_since:
                self.proof_since = proof_since

    def read(self, text: str) -> None:
        """A plain read, or a Query of several, is about to run."""
        self.transcript.read(text)

    def starting(self, call: Call, counting: bool) -> None:
        """Any other statement is about to be estimated and run. `counting`: track_counts is on."""
        self.statements += 1
        self.sends(call.plan, call.proof_since)
        if call.plan.plain:
            self.read(call.text)
        else:
            self.needs_measure = True
            if not counting and call.plan.needs is not Needs.NOTHING:
                self.blind, self.reported = True, None

    def declared_holdable(self) -> None:
        self.may_write_at_commit, self.reported = True, None

    def ran(self, call: Call, decision: Decision, approved: bool) -> None:
        """`approved`: by a ticket."""
        plan, rows = call.plan, call.rows
        if plan.plain:
            return
        self.transcript.add(call)
        if not plan.reports_changes or decision.loosened or (plan.leaf and rows is None):
            self.reported = None
        elif plan.leaf and self.reported is not None:
            self.reported[plan.leaf] = self.reported.get(plan.leaf, 0) + (rows or 0)
        if decision.verdict.matches:
            self.verdict |= decision.verdict
        if decision.if_any_rows and rows != 0:
            self.overruns, self.reported = self.overruns + decision.if_any_rows, None
        if not approved:
            if plan.tag and rows:
                self.tagged[plan.tag] = self.tagged.get(plan.tag, 0) + rows
            self.unapproved = self.unapproved or plan.needs is not Needs.NOTHING
            if decision.loosened and rows is not None:
                self.widened += tuple(last for last in decision.loosened.values() if rows > max(last.rows, 1))

    def sized(self, sizes: Mapping[str, Size | None]) -> None:
        unwritten = {table: size for table, size in sizes.items() if size and not size.written}
        self.sizes = {**unwritten, **self.sizes}

    def cover(self, rows: Mapping[Leaf, int], overruns: Iterable[Match]) -> None:
        self.covered = {leaf: self.covered.get(leaf, 0) + rows.get(leaf, 0) for leaf in (*self.covered, *rows)}
        self.overruns += tuple(overruns)

    def was_held(self, alike: bytes) -> None:
        self.times_held = {**self.times_held, alike: self.times_held.get(alike, 0) + 1}

    def rehearses(self, rehearsed: Rehearsed) -> None:
        self.rehearsed += (rehearsed,)
        self.reported = None

    def job_begins(self, counters: Mapping[Leaf, int]) -> None:
        """Until `job_ends`, its statements count as if nobody had approved them."""
        self.job_start = JobStart(counters, self.covered, dict(self.tagged), self.widened, self.unapproved)

    def job_ends(self, rows: Mapping[Leaf, int], overruns: Iterable[Match], tagged: Mapping[Tag, int]) -> None:
        """`tagged`: what stays so of the job's command tags."""
        start, self.job_start = self.job_start, None
        assert start
        self.cover(rows, overruns)
        self.tagged = {tag: start.tagged.get(tag, 0) + tagged.get(tag, 0) for tag in (*start.tagged, *tagged)}
        self.widened, self.unapproved = start.widened, start.unapproved

    # ---- Those two and MEASURING

    def failed(self, error: Exception, call: Call | None) -> None:
        self.failure = self.failure or Failure(error, call)
        if self.recording:
            self.recording.stop("one of its statements failed, and might not the next time")

    def would_stop(self) -> None:
        self.stopped, self.reported = True, None

    def approved(self, ticket: Ticket, *, refundable: bool, lasting: bool = False) -> None:
        """A job's ticket comes again with each of its held statements."""
        earlier = next((each for each in self.spent if each.ticket.id == ticket.id), Spent(ticket, True))
        now = Spent(earlier.ticket, earlier.refundable and refundable, earlier.lasting or lasting)
        self.spent = (*(each for each in self.spent if each is not earlier), now)
        self.reported = None

    def granted(self, grant: Grant, matches: tuple[Match, ...], rows_charged: int) -> None:
        self.grant, self.reported = grant, None
        self.granted_for += matches
        if rows_charged:
            self.grants_charged += ((grant, rows_charged),)

    # ---- MEASURING and FORECAST

    def measured(self, changes: Mapping[Key, int | None]) -> None:
        self.changes = changes

    def charged(self, spend: Spend) -> None:
        self.budget_charged = spend

    def judged(self, verdict: Verdict) -> Verdict:
        """Add Measure's verdict. Returns the part of it that no statement had met before."""
        news = Verdict.of(*(match for match in verdict.matches if match not in self.verdict.matches))
        self.verdict |= verdict
        return news

    def reopen(self) -> None:
        """Postgres skipped the COMMIT that was sent on a forecast."""
        self.move_to(Phase.EXPLICIT if self.explicit else Phase.WRAPPED)

    def named(self, record_id: str | None) -> None:
        self.record_id = record_id

    def snapshotted(self, snapshot: SnapshotBody | None) -> None:
        self.snapshot = snapshot

    # ---- Each returns what is owed, and returns it only once.

    def take_budget(self, keep: Spend) -> Spend:
        charged, self.budget_charged = self.budget_charged, Spend(*map(min, self.budget_charged, keep))
        return charged.plus(self.budget_charged, -1)

    def take_grants(self) -> tuple[tuple[Grant, int], ...]:
        charged, self.grants_charged = self.grants_charged, ()
        return charged

    def take_spent(self) -> Spent | None:
        """One at a time, so that a connection which is closed meanwhile can give back the rest."""
        last, self.spent = self.spent[-1:], self.spent[:-1]
        return last[0] if last else None
