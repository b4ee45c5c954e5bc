"""DDL that waits for a lock makes everyone else queue behind it. So it waits briefly, steps out, and tries again.

Each try runs in a savepoint, under a short `lock_timeout`. The client sees a notice, and then the last try's answer.
"""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from pginterlock.gates.call import Call
from pginterlock.gates.caller import Caller
from pginterlock.gates.services import Rulebook
from pginterlock.gates.waiters import POLL_SECONDS, WAITERS
from pginterlock.radius.backend import BackendError
from pginterlock.radius.quoting import quoted
from pginterlock.sql.facts import Effect
from pginterlock.sql.setting_values import milliseconds
from pginterlock.sql.words import Words
from pginterlock.upstream import packet
from pginterlock.upstream.backend import IDLE, Backend
from pginterlock.upstream.own_queries import OwnQueries
from pginterlock.upstream.packet import Part
from pginterlock.upstream.payload import Payload

LOCK_TIMED_OUT = "55P03"
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 2.0
# Postgres finds a deadlock only in a wait that outlasts `deadlock_timeout`. So a transaction that has kept others
# waiting for this long between its tries makes one such wait.
SUSPECT_DEADLOCK = 3.0

_SAVEPOINT = '"interlock:polite"'
_OUTER = '"interlock:outwait"'
_TIMEOUTS = ("lock_timeout", "statement_timeout", "deadlock_timeout")
_DDL_IN_BLOCK = Words("alter drop truncate lock index trigger refresh references")
# With these, a timeout on a lock would not reach the proxy, or would not be the proxy's.
# A stored function may have them too.
_OWN_WAY = Words("nowait others lock_not_available 55P03 object_not_in_prerequisite_state lock_timeout")

# One try, which is told whether it is the first and whether the last. Returns the SQLSTATE that it failed with.
_Try = Callable[[bool, bool], Awaitable[str | None]]
_NOTICE = "interlock: this waits for a lock. So that nobody queues behind it, it steps out and tries again."


class _Timeouts(NamedTuple):
    """The session's own, in seconds."""

    lock: float
    statement: float
    deadlock: float


class Polite:
    def __init__(self, rulebook: Rulebook, backend: Backend, queries: OwnQueries, caller: Caller, *, on: bool) -> None:
        self._wait = rulebook.settings.polite_ddl if on else 0
        self._meter = rulebook.meter
        self._backend = backend
        self._queries = queries
        self._caller = caller
        self._before_snapshot = False  # the statement is a LOCK, which a client may send to come before its snapshot

    def applies_to(self, call: Call) -> bool:
        """Whether it may need a lock that blocks reads or writes, and can be tried again."""
        plan, facts = call.plan, call.plan.facts
        if not self._wait or plan.subject.temporary or (plan.facts.effect is Effect.WRITE):
            return False
        if facts.effect is Effect.MAINTENANCE:
            reindexes = facts.kind == "reindex" and facts.alone != "must"
            return len(facts.tables) == 1 and (reindexes or facts.kind == "cluster" or "full" in facts.hazards)
        if facts.alone == "must" or plan.subject.irreversible:
            return False
        if facts.kind in ("do", "lock"):
            if plan.catalog.calls_user_code or not _DDL_IN_BLOCK.any_in(call.text):
                return False
            return not (_OWN_WAY.any_in(call.text) or "'55000'" in call.text)
        drops = any(change.action == "drop" and not change.absent for change in facts.alterations)
        locks = drops or facts.may_scan or bool(plan.catalog.named)  # a domain's tables are scanned, and not named
        return facts.effect is Effect.SCHEMA and not facts.plannable and locks

    async def send(self, call: Call, backend: Backend, parts: list[Part], sync: bool) -> int:
        """In place of `packet.send`, for this call by itself."""
        (payload,) = parts
        assert isinstance(payload, Payload)
        result, self._before_snapshot = payload.result, call.plan.facts.kind == "lock"

        async def attempt(first: bool, last: bool) -> str | None:
            result.try_again(keeping_back=None if last else LOCK_TIMED_OUT)
            again = payload if first or payload.simple else self._queries.again(call.text, call.bound, result)
            await packet.send(backend, [again], sync)
            return result.error["C"].decode() if result.error else None

        tables = [quoted(each.name) for each in call.plan.catalog.named.values() if each.kind in ("r", "p")]
        return int(await self._until_it_ends(attempt, tables) is None)

    async def outwait_readers(self, tables: list[str]) -> None:
        """Return at a moment when nobody else uses these, without keeping a lock."""
        if self._wait:
            await self._queries.command(f"SAVEPOINT {_OUTER}")
            await self.lock(tables)
            await self._queries.command(f"ROLLBACK TO {_OUTER}", f"RELEASE {_OUTER}")

    async def lock(self, tables: list[str], mode: str = "ACCESS EXCLUSIVE") -> None:
        """For the proxy's own LOCK, in a transaction. `tables` are SQL. Raises BackendError."""
        sql, errors = f"LOCK TABLE {', '.join(tables)} IN {mode} MODE", []
        self._before_snapshot = False

        async def attempt(first: bool, last: bool) -> str | None:
            try:
                await self._queries.command(sql)
            except BackendError as error:
                errors.append(error)
                return error.sqlstate
            return None

        if await (self._until_it_ends(attempt, tables) if self._wait else attempt(True, True)):
            raise errors[-1]

    async def _until_it_ends(self, attempt: _Try, tables: list[str]) -> str | None:
        """A failure leaves the transaction as it would be without the savepoint."""
        await self._queries.flush()  # its BEGIN may be waiting to be sent
        in_block = self._backend.status != IDLE
        opening, closing = ((f"SAVEPOINT {_SAVEPOINT}",), (f"RELEASE {_SAVEPOINT}",)) if in_block else ((), ())
        shown = await self._queries.command(
            *(f"SHOW {name}" for name in _TIMEOUTS), *opening, _lock_timeout(self._wait, in_block)
        )
        timeouts = _Timeouts(*((milliseconds(rows[0][0] or "0") or 0) / 1000 for rows in shown[: len(_TIMEOUTS)]))
        try:
            sqlstate = await self._tries(attempt, tables, timeouts, in_block)
        except BackendError:
            await self._close(closing, timeouts, in_block, failed=True)
            raise
        await self._close(closing, timeouts, in_block, failed=sqlstate is not None)
        return sqlstate

    async def _close(self, closing: tuple[str, ...], timeouts: _Timeouts, in_block: bool, *, failed: bool) -> None:
        queries, undo = self._queries, (f"ROLLBACK TO {_SAVEPOINT}",) * (in_block and failed)
        try:
            await queries.despite_cancel(
                lambda: queries.command(*undo, _lock_timeout(timeouts.lock, in_block), *closing)
            )
        except BackendError:
            if not failed:
                raise  # otherwise the transaction has been ended from outside, savepoint and all
        if failed and in_block:
            await queries.fail()

    async def _tries(self, attempt: _Try, tables: list[str], timeouts: _Timeouts, in_block: bool) -> str | None:
        queries, started = self._queries, time.monotonic()
        patience = min(timeouts.lock or math.inf, timeouts.statement or math.inf)
        wait, pause, first, blocking_since = self._wait, FIRST_PAUSE, True, None
        while True:
            left = patience - (time.monotonic() - started)
            if left < wait or not first:
                await queries.command(_lock_timeout(max(min(left, wait), 0.001), in_block))
            times_out = left <= wait and patience == timeouts.lock  # with Postgres's own error
            if (sqlstate := await attempt(first, times_out)) != LOCK_TIMED_OUT or times_out:
                return sqlstate
            if left <= wait:
                raise BackendError({"C": "57014", "M": "canceling statement due to statement timeout"})
            if in_block:
                await queries.command(f"ROLLBACK TO {_SAVEPOINT}")
            if first:
                self._meter.stepped_out()
                self._caller.notice("NOTICE", "00000", _NOTICE)
            blocking = await self._pause(min(pause * random.uniform(0.8, 1.2), left - 2 * wait), in_block)
            if in_block and not blocking and left > 2 * timeouts.deadlock + wait:
                await self._outwait_autovacuum(tables, timeouts.deadlock + self._wait)
            wait, pause, first, now = self._wait, min(pause * 1.5, LONGEST_PAUSE), False, time.monotonic()
            blocking_since = (blocking_since or now) if blocking else None
            if now - (blocking_since or now) >= SUSPECT_DEADLOCK:
                wait, blocking_since = timeouts.deadlock + self._wait, None

    async def _pause(self, seconds: float, in_block: bool) -> bool:
        """Returns whether the transaction may keep anyone waiting. Asking also keeps it from timing out as idle."""
        until, blocking = time.monotonic() + seconds, False
        while (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, POLL_SECONDS))
            self._queries.check_cancelled()
            self._caller.check_present()
            isolation = await self._queries.poll("SHOW transaction_isolation")
            if in_block:
                unsafe = self._before_snapshot and isolation != [("read committed",)]
                blocking = unsafe or bool(await self._queries.poll(WAITERS))
        return blocking

    async def _outwait_autovacuum(self, tables: list[str], seconds: float) -> None:
        """Autovacuum yields only to a wait that outlasts `deadlock_timeout`. Reads and writes pass one in this mode."""
        names = ", ".join(tables)
        try:
            if names:
                await self._queries.command(_lock_timeout(seconds, True))
                await self._queries.command(f"LOCK TABLE {names} IN SHARE UPDATE EXCLUSIVE MODE")
        except BackendError as error:
            if error.sqlstate not in (LOCK_TIMED_OUT, "42501"):
                raise
            await self._queries.command(f"ROLLBACK TO {_SAVEPOINT}")


def _lock_timeout(seconds: float, local: bool) -> str:
    return f"SET {'LOCAL ' * local}lock_timeout = {round(seconds * 1000)}"
