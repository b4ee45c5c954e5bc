"""The steps of `GuardedSession.commit`: `on_forecast` if it can, and otherwise `in_full`.

Both send COMMIT in one packet behind the seal, and Postgres skips it if anything before it fails.
"""

import time

from pginterlock.gates import refusal
from pginterlock.gates.approval import Approvals
from pginterlock.gates.call import CallFailed
from pginterlock.gates.caller import Caller
from pginterlock.gates.commit_entry import Unsent
from pginterlock.gates.forecast import Forecast, Forecasts, expect
from pginterlock.gates.measure import Measured, MeasureGate
from pginterlock.gates.mode import Mode
from pginterlock.gates.outbox import Outbox
from pginterlock.gates.outcome import Outcome
from pginterlock.gates.proofs import Proofs
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.services import Services
from pginterlock.gates.settings import Principal
from pginterlock.gates.snapshots import Snapshots
from pginterlock.gates.transaction import Phase, Transaction
from pginterlock.gates.transcript import slow_to_mask
from pginterlock.gates.watch import Watch
from pginterlock.radius.backend import BackendError
from pginterlock.radius.measure import FIRE_DEFERRED, XID, changes_sql
from pginterlock.record.marker import PREFIX
from pginterlock.sql.off_loop import INLINE_CHARACTERS
from pginterlock.sql.tree import quote
from pginterlock.store.store import StoreError
from pginterlock.upstream.backend import Backend
from pginterlock.upstream.own_queries import Own, OwnQueries, QueryBatch
from pginterlock.upstream.payload import Payload

_MARK = "SELECT pg_catalog.pg_logical_emit_message(true, $1::pg_catalog.text, $2::pg_catalog.text) IS NULL"
_SEAL: tuple[Own, ...] = (("SET TRANSACTION READ ONLY", (), True),)
_COMMIT: tuple[Own, ...] = (("COMMIT", (), True),)

_SAVEPOINT = '"interlock:forecast"'
_FIRE: Own = (FIRE_DEFERRED, (), True)
_SAVE: Own = (f"SAVEPOINT {_SAVEPOINT}", (), True)
_RELEASE: Own = (f"RELEASE {_SAVEPOINT}", (), True)
_COUNT = 2  # the place of the count, behind _FIRE and _SAVE


class Commits:
    """`payload` is the client's COMMIT, or None for one of the proxy's. The caller rolls back after any error."""

    def __init__(
        self,
        services: Services,
        principal: Principal,
        backend: Backend,
        queries: OwnQueries,
        outbox: Outbox,
        caller: Caller,
        mode: Mode,
        outcome: Outcome,
        measure: MeasureGate,
        approvals: Approvals,
        snapshots: Snapshots,
        watch: Watch,
    ) -> None:
        self.proofs = Proofs(queries)
        self._services = services
        self._backend = backend
        self._queries = queries
        self._outbox = outbox
        self._caller = caller
        self._mode = mode
        self._outcome = outcome
        self._measure = measure
        self._approvals = approvals
        self._resends = approvals.resends
        self._snapshots = snapshots
        self._watch = watch
        self._forecasts = Forecasts(services, principal, measure)
        self._latest: QueryBatch | None = None  # ahead of a COMMIT on a forecast

    # ---- In one round trip

    async def on_forecast(self, transaction: Transaction, payload: Payload | None) -> bool:
        """Count and commit together, if the rules pass all that it is expected to measure. False: nothing was done.

        The forecast lapses in about a second. A statement that waits longer for a lock is judged afresh, by the rules
        of that moment, and cannot commit if the proxy has gone meanwhile.
        """
        outcome, outbox, queries, marking = self._outcome, self._outbox, self._queries, self._services.record.marking
        started, xid = time.monotonic(), None
        expected = await self._expected(transaction)
        if expected and marking:
            xid = await self._xid()
            started, expected = time.monotonic(), await self._expected(transaction)
        if not expected:
            return False
        forecast, unsent = expected
        most = forecast.most
        try:
            if fits := self._forecasts.passes(forecast, transaction, await outcome.charge(transaction, most.spend)):
                now = time.monotonic()
                self._services.meter.gate_seconds("measure", now - started)
                transaction.measured(most.totals)
                outcome.name(transaction, unsent)
                outcome.intend(transaction, xid, unsent)
        except (StoreError, Refusal):  # the full count will meet the same failure, and report it
            fits = False
        if not fits:
            await outcome.refund(transaction)
            return False

        lapses = str(round(now - transaction.began) + 1)
        if proof := self.proofs.of(transaction) if forecast.provable else None:
            count: Own = (proof.sql, (forecast.argument, lapses, proof.stamp), True)
        else:
            count = (forecast.sql, (forecast.argument, lapses), True)
        ending = self._ending(transaction, payload)
        self._latest = batch = queries.fixed((_FIRE, _SAVE, count, _RELEASE, *(() if marking else ending)))
        if marking:
            self._add(batch, (*self._mark(transaction, xid), *ending))
        queries.check_cancelled()
        self._watch.check()
        transaction.move_to(Phase.FORECAST)
        try:
            await (outbox.flush(batch, payload) if payload else outbox.flush(batch))
            batch.check()
            if payload:
                payload.check()
        except (CallFailed, BackendError):
            if await self._reopened(transaction, batch):
                return False
            raise
        row = batch.results[_COUNT][0]
        if proof and row[1]:
            self.proofs.lapsed(transaction.accesses)
        if (found := forecast.outcomes[row[0]]) is not most:
            transaction.measured(found.totals)
            await outcome.refund(transaction, keep=found.spend)
        return True

    async def _expected(self, transaction: Transaction) -> tuple[Forecast, Unsent] | None:
        """None unless it may commit whenever no rule matches, with nothing more to ask or to wait for."""
        outbox, transcript = self._outbox, transaction.transcript
        if self._services.record.blocked or not (transaction.explicit or self._mode.wraps):
            return None
        if self._resends.any and self._resends.may_be_one([*transcript.calls, *outbox.unsent]):
            return None
        if transcript.size + outbox.size > INLINE_CHARACTERS and slow_to_mask([*transcript.calls, *outbox.unsent]):
            return None
        if (expected := expect(transaction, outbox.calls)) is None:
            return None
        ranges, unsent = expected
        forecast = self._forecasts.known.get(ranges) or await self._forecasts.make(ranges, transaction)
        return (forecast, unsent) if forecast else None

    async def _xid(self) -> str | None:
        """The recorder's marker is good for one transaction alone, so it costs this round trip."""
        batch = self._queries.batch(XID)
        batch.never_repeats()
        await self._outbox.flush(batch)
        batch.check()
        return batch.results[0][0][0]

    async def _reopened(self, transaction: Transaction, batch: QueryBatch) -> bool:
        """Postgres has skipped the COMMIT. True if the count was the cause, and not a statement or a cancel."""
        transaction.reopen()
        self._outcome.withdraw()
        await self._outcome.refund(transaction)
        if len(batch.results) != _COUNT or not batch.error or batch.error.get("C", "").startswith("57"):
            return False
        self.proofs.lapsed(transaction.accesses)
        if self._backend.unsynced:
            await self._queries.sync()
        await self._queries.ask_all(f"ROLLBACK TO {_SAVEPOINT}", _RELEASE[0])
        return True

    @property
    def as_forecast(self) -> bool:
        """Postgres has answered the count ahead of the latest COMMIT on a forecast."""
        return self._latest is not None and len(self._latest.results) > _COUNT

    # ---- Measured first

    async def in_full(self, transaction: Transaction, payload: Payload | None, *, measured: bool) -> None:
        """`measured` is False for a transaction that has been read-only throughout."""
        queries, found, xid = self._queries, None, None

        # Measure
        started = time.perf_counter()
        if measured:
            found, xid = await self._count(transaction)
        else:
            await self._outbox.flush()
            transaction.move_to(Phase.MEASURING)

        # Hold. A grant is asked again even if no row changed: it may have been revoked since its DDL ran.
        pending = transaction.overruns or transaction.rehearsed or transaction.grant
        if found and not transaction.stopped and (found.counts or found.effects or pending):
            await self._approve(transaction, found, started)

        # Commit
        if found and transaction.transcript.size > INLINE_CHARACTERS:
            await transaction.transcript.mask_ahead()
        transaction.snapshotted(await self._snapshots.seal(transaction))
        if self._resends.any or self._caller.claimed:
            await self._only_once(transaction, xid)
        last = queries.batch()
        if found:
            self._outcome.name(transaction)
            self._add(last, (*self._mark(transaction, xid), *self._ending(transaction, payload)))
        elif payload is None:
            self._add(last, _COMMIT)
        queries.check_cancelled()
        self._watch.check()
        try:
            self._outcome.intend(transaction, xid)
        except Refusal as error:
            queries.forget()  # `last` may not be sent
            self._mode.refuse(error)
        transaction.move_to(Phase.COMMITTING)
        await self._outbox.flush(*[part for part in (last, payload) if part and part.data])
        last.check()
        if payload:
            payload.check()

    async def _count(self, transaction: Transaction) -> tuple[Measured, str | None]:
        """Fire the deferred triggers and read the backend's counters. With the xid, if it has one."""
        if transaction.may_write_at_commit and (error := await self._measure.holdable_cursor()):
            self._mode.refuse(error)
        uncounted = await self._measure.uncounted(transaction)
        count = self._queries.batch(FIRE_DEFERRED, changes_sql(tuple(uncounted)), XID)
        count.never_repeats()
        await self._outbox.flush(count)
        transaction.move_to(Phase.MEASURING)
        count.check()
        (row,) = count.results[1]
        found = await self._measure.interpret(row, transaction, uncounted)
        transaction.measured(found.totals)
        self._forecasts.learn(transaction, row)
        return found, count.results[2][0][0]

    async def _approve(self, transaction: Transaction, found: Measured, started: float) -> None:
        services, mode, outcome = self._services, self._mode, self._outcome
        calls = transaction.transcript.calls
        if found.users_table and not (transaction.explicit or mode.wraps or any(c.plan.writes for c in calls)):
            # It was wrapped as a statement that changes no user's rows.
            parameters = any(call.bound.values for call in calls)
            what = f"this statement turns out to write to {found.users_table}, so it"
            mode.refuse(refusal.needs_transaction(what, parameters=parameters), calls)
        if cause := services.record.blocked:
            mode.refuse(refusal.unavailable(cause))
        try:
            found = await self._measure.with_sizes(found, transaction)
            decision = self._measure.judge(found, transaction, await outcome.charge(transaction, found.spend))
            services.meter.gate_seconds("measure", time.perf_counter() - started)
            if not decision.verdict.matches and not transaction.grant:
                return
            news = transaction.judged(decision.verdict)
            if news.matches:
                outcome.count(news)
            if mode.holds_commit(transaction, decision, news) or transaction.grant:
                # From here on it commits on a person's word or not at all, so it spends none of the budget.
                await outcome.refund(transaction)
                await self._approvals.for_commit(transaction, decision)
            elif transaction.stopped:
                await outcome.refund(transaction)
            self._caller.warn(news)
        except StoreError as error:
            mode.refuse(refusal.store_failing(error))

    async def _only_once(self, transaction: Transaction, xid: str | None) -> None:
        try:
            await self._resends.before_commit(transaction)
        except StoreError as error:
            raise refusal.store_failing(error) from error
        if self._caller.claimed:
            await self._caller.committing(xid)

    # ---- Both

    def _add(self, batch: QueryBatch, statements: tuple[Own, ...]) -> None:
        for sql, arguments, keep in statements:
            self._queries.add(batch, sql, arguments, keep=keep)

    def _mark(self, transaction: Transaction, xid: str | None) -> tuple[Own, ...]:
        """Puts the name of a transaction that wrote in the WAL, if the recorder is there to find it."""
        record = self._services.record
        if not (transaction.record_id and record.marking):
            return ()
        return ((_MARK, (PREFIX, record.marker_text(transaction.record_id, int(xid) if xid else None)), True),)

    def _ending(self, transaction: Transaction, payload: Payload | None) -> tuple[Own, ...]:
        """A holdable cursor or a re-deferred trigger runs during COMMIT, after the count. The seal stops its writes."""
        seal = _SEAL if self._mode.backstop else ()
        if seal and (savepoints := transaction.savepoints):
            # A subtransaction would undo the setting as it ends, so none may be open.
            outermost = [name for name, *_ in savepoints if name == savepoints[0].name]
            seal = (*((f"RELEASE {quote(name)}", (), False) for name in outermost), *seal)
        return seal if payload else seal + _COMMIT
