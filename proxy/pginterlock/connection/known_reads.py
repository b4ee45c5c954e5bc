"""A known read goes to the backend from the socket's callback, with no parse, and nothing waits for its answer.

A read is known when its plan is cached and plain, so nothing is decided here. Only whole requests are taken, a Query
or a batch up to its Sync, and anything in doubt is left in the inbox.
"""

from functools import partial

from pginterlock.connection.prepared import Prepared
from pginterlock.connection.statements import Statements
from pginterlock.gates.plan import KEY_SIZE, bare
from pginterlock.gates.services import Meter
from pginterlock.upstream.backend import Request
from pginterlock.upstream.own_queries import RESERVED
from pginterlock.wire import frontend, kinds, peek
from pginterlock.wire.framing import ProtocolError
from pginterlock.wire.kinds import BIND, DESCRIBE, EXECUTE, FAILED, FLUSH, PARSE, QUERY, SYNC

_TURNS = 64  # requests at a time, so that one client's pipeline does not keep the others waiting
_RELAYED = {kind: Request(kind) for kind in (QUERY, BIND, DESCRIBE, EXECUTE, SYNC)}
# These relay everything up to ReadyForQuery without a look, so a trace would miss it.
_RESULT = bytes((kinds.BIND_COMPLETE, kinds.ROW_DESCRIPTION, kinds.NO_DATA, kinds.COMMAND_COMPLETE))
_SKIMMED_QUERY, _SKIMMED_BATCH = (Request(QUERY, skip=_RESULT),), (Request(SYNC, skip=_RESULT),)


class KnownReads:
    def __init__(self, statements: Statements, meter: Meter, agent: str, *, traced: bool) -> None:
        self._session = statements.session
        self._watch = statements.session.watch
        self._limited = statements.read_limits is not None
        self._text = statements.session.text
        self._backend = statements.backend
        self._settings = statements.backend.settings
        self._inbox = statements.replies.client.inbox
        self._prepared = statements.prepared
        self._portals = statements.portals
        self._caches = statements.caches
        self._limit = statements.limits.prepared_statements
        self._count = partial(meter.statement, agent, "allow")
        self._query_requests = (_RELAYED[QUERY],) if traced else _SKIMMED_QUERY
        self._naming = False  # an unanswered Parse may be about to change what a name means

    def whole(self, data: bytes) -> bool | None:
        """For a read from the socket that is exactly one of the commonest requests."""
        if data[0] == QUERY:
            return None if (raw := peek.query_text(data)) is None else self._query(data, raw)
        if self._limited or (name := peek.executed_statement(data)) is None:
            return None
        if (prepared := self._prepared.get(name)) is None:
            return None
        if portal := self._portals.get(b""):
            if not (portal.started and portal.plan.may_wait):
                return None  # it must be remembered until the Bind has succeeded
            del self._portals[b""]
        if (plan := prepared.plan) and not plan.plain:
            return False
        if not (self._known(name) and self._is_open()):
            return None
        self._naming = False
        self._backend.send(data, _SKIMMED_BATCH, synced=True)
        self._count()
        if transaction := self._session.transaction:
            transaction.sends(prepared.plan, prepared.needs_proof_since())
            transaction.read(prepared.text)
        return True

    def forward(self) -> None:
        inbox, turns = self._inbox, _TURNS
        while inbox and (turns := turns - 1):
            if inbox[0][0] != QUERY:
                if not self._is_open() or not self._batch():
                    return
            elif (raw := peek.query_text(inbox[0])) is not None and self._query(inbox[0], raw):
                inbox.popleft()
            else:
                return

    def _is_open(self) -> bool:
        backend, transaction = self._backend, self._session.transaction
        if backend.skipping or backend.lost or not backend.writable or backend.status == FAILED or self._settings.stale:
            return False
        if self._watch.alert or self._limited:
            return False
        return transaction is None or (
            transaction.explicit and not (transaction.schema.judged or transaction.is_recorded)
        )

    def _query(self, message: bytes, raw: bytes) -> bool:
        plans = self._text.plans.recall(raw)
        if not plans or not plans[0].plain or not self._is_open() or (self._naming and self._backend.busy):
            return False
        self._naming = False
        self._prepared.pop(b"", None)  # as any Query does
        self._backend.send(message, self._query_requests, synced=True)
        for _ in plans:
            self._count()
        if transaction := self._session.transaction:
            for plan in plans:
                transaction.sends(plan)
            transaction.read(raw.decode(self._settings.codec, errors="replace"))
        return True

    def _known(self, name: bytes) -> Prepared | None:
        """The prepared statement of this name, if it is a known read."""
        prepared = None if self._naming and self._backend.busy else self._prepared.get(name)
        plan = prepared and prepared.current_plan(self._text.plans, self._caches.generation)
        return prepared if plan and plan.plain else None

    def _batch(self) -> bool:
        backend, transaction = self._backend, self._session.transaction
        requests: list[Request] = []
        parsed: dict[bytes, Prepared] = {}  # if one of these fails the rest is skipped, so they can be relied on
        bound: Prepared | None = None
        executed: list[str] = []
        for message in self._inbox:
            kind = message[0]
            request = _RELAYED.get(kind)
            if kind == BIND:
                name = peek.bound_statement(message)
                if name is None or (bound := parsed.get(name) or self._known(name)) is None:
                    return False
                if transaction:
                    transaction.sends(bound.plan, bound.needs_proof_since(name in parsed))
                if b"" in self._portals:
                    request = Request(BIND, None, lambda: self._portals.pop(b"", None))
            elif kind == EXECUTE and bound and peek.executes_unnamed(message):
                executed.append(bound.text)
            elif kind == PARSE:
                request = self._parse(message, parsed, len(requests))
            elif kind == FLUSH and (transaction or not bound):
                break
            elif kind != SYNC and (kind != DESCRIBE or peek.described_name(message).startswith(RESERVED)):
                return False
            elif kind == DESCRIBE and transaction and (name := peek.described_statement(message)) is not None:
                if described := parsed.get(name) or self._known(name):  # Postgres may analyse it again
                    transaction.sends(described.plan, described.needs_proof_since(name in parsed))
                else:
                    transaction.sends(None)
            if request is None:
                return False
            requests.append(request)
            if kind == SYNC:
                break
        else:
            return False

        self._naming = bool(parsed or (self._naming and backend.busy))
        messages = [self._inbox.popleft() for _ in range(len(requests) + (kind == FLUSH))]
        backend.send(b"".join(messages), requests, synced=kind == SYNC)
        for text in executed:
            self._count()
            if transaction:
                transaction.read(text)
        return True

    def _parse(self, message: bytes, parsed: dict[bytes, Prepared], earlier: int) -> Request | None:
        """`earlier`: the messages before it in its batch."""
        try:
            parse = frontend.read(message) if len(message) <= 2 * KEY_SIZE else None
        except ProtocolError:
            return None
        if not isinstance(parse, frontend.Parse):
            return None
        name, plans = parse.name, self._text.plans.recall(parse.text)
        if len(plans) != 1 or not plans[0].plain:
            return None
        if name and (
            len(name) > peek.NAME_BYTES
            or name in self._prepared
            or not name.isascii()
            or name.startswith(RESERVED)
            or len(self._prepared) + self._backend.unanswered + earlier >= self._limit
        ):
            return None
        parsed[name] = prepared = Prepared(bare(parse.text.decode(self._settings.codec, "replace")), parse.types)
        prepared.planned(plans[0], self._text.plans)
        if transaction := self._session.transaction:
            transaction.sends(plans[0], prepared.needs_proof_since(just_parsed=True))
        return Request(PARSE, None, partial(prepared.accepted, self._prepared, name))
