"""A hold: find or raise the ticket, wait for a person, and spend the approval."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from pginterlock.gates import refusal
from pginterlock.gates.ceilings import beyond
from pginterlock.gates.guard import Guard
from pginterlock.gates.port import Port, Scope
from pginterlock.gates.transcript import digest
from pginterlock.holds.ticket import Binding, Draft, Ticket
from pginterlock.holds.tickets import TooManyTickets
from pginterlock.policy.verdict import Match
from pginterlock.radius.evidence import Evidence, RowCount
from pginterlock.radius.measure import OPERATIONS

POLL_SECONDS = 0.1
WHOLE_TABLE_SLACK = 1.1

_BLOCKING = """
SELECT EXISTS (
    SELECT FROM (SELECT DISTINCT pid FROM pg_catalog.pg_lock_status() WHERE NOT granted OFFSET 0) waiting
    WHERE pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) ANY (pg_catalog.pg_blocking_pids(pid))
)
"""
# The shortest time for which the backend, or a client that set these, is prepared to wait.
_PATIENCE = """
SELECT pg_catalog.min(setting::pg_catalog.float8 OPERATOR(pg_catalog.-) CASE
    WHEN name OPERATOR(pg_catalog.=) 'statement_timeout' THEN 0
    ELSE pg_catalog.date_part('epoch', pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.now())
        OPERATOR(pg_catalog.*) 1000 END)
FROM pg_catalog.pg_settings
WHERE name OPERATOR(pg_catalog.=) ANY ('{statement_timeout,transaction_timeout}') AND setting OPERATOR(pg_catalog.<>) '0'
"""  # noqa: E501


@dataclass(frozen=True, slots=True)
class Question:
    """What a person would be asked."""

    gate: str
    matches: tuple[Match, ...]
    counts: Sequence[RowCount]
    tables: tuple[str, ...]
    digests: tuple[bytes, bytes | None, tuple[str, ...]]  # exact, loose, and what the loose one leaves free
    describe: Callable[[], Awaitable[tuple[str, Evidence]]]  # the SQL and the evidence: run only for a new ticket
    subject: str | None  # "DELETE", "transaction"; None where the agent must not learn the counts
    unit: str  # what the agent should send again
    about: str = ""  # said in place of the counts
    recount: Callable[[], Awaitable[Sequence[RowCount]]] | None = None  # after a wait, for what Measure cannot see


def outgrown(ticket: Ticket, question: Question) -> bool:
    """Whether there is now more to approve than the approver saw."""
    if any(beyond(match, [ticket]) for match in question.matches):
        return True
    ceilings = {(count.table, count.operation): count for count in ticket.counts}
    return any(_grown(count, ceilings.get((count.table, count.operation))) for count in question.counts)


def _grown(count: RowCount, seen: RowCount | None) -> bool:
    if count.operation in OPERATIONS:
        if count.basis == "estimated" or count.rows == 0 or (seen and seen.basis == "estimated"):
            return False  # Measure has the last word on these
        return seen is None or (seen.rows is not None and (count.rows is None or count.rows > seen.rows))
    if seen is None or seen.rows is None or count.operation == "rewrite":  # which loses nothing
        return seen is None
    # Measure never counts a whole table. One that is in use is still the table that was approved, up to a point.
    return count.rows is None or count.rows > seen.rows * WHOLE_TABLE_SLACK


class HoldGate:
    def __init__(self, guard: Guard, agent: str, database: str, system_identifier: str, port: Port) -> None:
        self._guard = guard
        self._agent = agent
        self._database = database
        self._system_identifier = system_identifier
        self._port = port

    async def clear(self, question: Question, scope: Scope) -> Ticket:
        """Return the approval, spent, or raise a Refusal."""
        desk, binding = self._guard.tickets, self._bind(question, scope)
        while True:
            ticket = await desk.find(binding)
            if ticket and ticket.state == "approved" and outgrown(ticket, question):
                await desk.supersede(ticket)
                continue
            ticket = ticket or await self._open(question, scope, binding)
            if ticket.state == "pending":
                ticket = await self._wait(ticket, question)
                if ticket.state == "approved" and question.recount:
                    question = replace(question, counts=await question.recount())
                if ticket.state == "approved" and outgrown(ticket, question):
                    continue
            if ticket.state == "rejected":
                raise refusal.rejected(ticket.id, ticket.matches, ticket.reason)
            self._port.check_interrupt()
            if ticket.state == "approved" and await desk.spend(ticket):
                return ticket
            # It expired, or another connection spent it first. This one needs its own.

    def _bind(self, question: Question, scope: Scope) -> Binding:
        context = (self._agent, self._system_identifier, self._database, scope.role, scope.search_path)
        start = digest(part.encode() for part in (*context, "commit" if question.gate == "measure" else "statement"))
        exact, loose, _ = question.digests
        return Binding(digest([exact], start).hex(), digest([b"loose", loose], start).hex() if loose else None)

    async def _open(self, question: Question, scope: Scope, binding: Binding) -> Ticket:
        sql, evidence = await question.describe()
        evidence.earlier += await self._guard.retry_guard.failures(self._agent)
        changes = [(count.table, count.operation) for count in evidence.counts]
        evidence.undo = self._guard.record.undo_obstacle(self._database, changes)
        self._port.check_interrupt()
        draft = Draft(
            agent=self._agent,
            database=self._database,
            role=scope.role,
            search_path=scope.search_path.strip("{}"),
            system_identifier=self._system_identifier,
            gate=question.gate,
            binding=binding,
            sql=sql,
            matches=question.matches,
            evidence=evidence,
            fresh_values=question.digests[2],
            tables=question.tables,
        )
        try:
            return await self._guard.tickets.open(draft)
        except TooManyTickets as error:
            raise refusal.Refusal(
                "53400",
                f"this needs approval, but no more tickets can be raised: {error}",
                "Tell your user, and send nothing new that needs approval until the waiting tickets are decided.",
                rules=[match.rule for match in question.matches],
            ) from error

    async def _wait(self, ticket: Ticket, question: Question) -> Ticket:
        reach = refusal.radius(question.subject, ticket.counts) if question.subject else question.about
        started, seconds, blocking = time.monotonic(), self._guard.settings.hold_wait, False
        if seconds > 0:
            ((patience,),) = await self._port.ask(_PATIENCE)
            seconds = seconds if patience is None else min(seconds, 0.8 * float(patience) / 1000)
            reason = refusal.held_reason(ticket.id, question.matches, reach)
            self._port.notice(f"interlock: {reason} Waiting up to {seconds:.3g} s for a decision.")
        try:
            if seconds > 0:
                async with self._guard.tickets.waiting(ticket) as waiter:
                    while not blocking and (left := started + seconds - time.monotonic()) > 0:
                        if decided := await waiter.decision(min(left, POLL_SECONDS)):
                            return decided
                        self._port.check_interrupt()
                        # Asking also keeps the backend from timing out as idle.
                        blocking = await self._port.poll(_BLOCKING) == [("t",)]
        finally:
            self._guard.meter.hold_wait_seconds(time.monotonic() - started)
        raise refusal.held(ticket.id, question.matches, reach, unit=question.unit, give_way=blocking)
