"""The session's settings: how its text is read, the read-only backstop, and the ceilings on its timeouts.

Under the backstop the backend always has `default_transaction_read_only` on. What the client believes that setting to
be is kept in `interlock.read_only`, where Postgres rolls it back and resets it just as it would the real one.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pginterlock.sql.facts import Facts
from pginterlock.sql.setting_values import milliseconds
from pginterlock.upstream import version
from pginterlock.wire import backend, encodings

if TYPE_CHECKING:
    from pginterlock.upstream.own_queries import OwnQueries

_DEFAULT_READ_ONLY = "default_transaction_read_only"
_CHOICE = "interlock.read_only"
_MOST_CUSTOM = 1000
_FORCED_ON = (_DEFAULT_READ_ONLY, "standard_conforming_strings")
_GUARDED = frozenset({*_FORCED_ON, "track_counts", "client_encoding"})


def depends_on_settings(text: bytes) -> bool:
    """Whether `standard_conforming_strings` or `client_encoding` has a say in what this text means."""
    return b"\\" in text or not text.isascii()


class SessionSettings:
    """`parameters` are the backend's ParameterStatus values, and `ceilings` the agent's timeouts in milliseconds."""

    def __init__(self, parameters: dict[str, bytes], ceilings: Iterable[tuple[str, int]], *, backstop: bool) -> None:
        self.read_only = self._read_only_at_login = False  # the client's own choice
        self.counting = True  # track_counts
        self.server_version = version.major(parameters)
        self.pooled = False  # the next transaction may be on another backend, so no own query is kept prepared
        self.defers_portals = False  # see `Identity`
        self.stale = False  # a setting may have changed: call `restore` before the next statement
        self.custom: set[str] = set()  # settings with a dot in their name that the client has set
        self._parameters = dict(parameters)
        self._ceilings = dict(ceilings)
        self._forced = _FORCED_ON if backstop else ()
        self.changed_in_transaction = False  # so it may change back when the transaction ends
        self._has_chosen = False
        self._local = False
        self._told_read_only = False
        self._derive()

    def _derive(self) -> None:
        names = [self._parameters.get(name, b"").decode() for name in ("client_encoding", "server_encoding")]
        # With SQL_ASCII on either side nothing is converted, and the backend reads the bytes in its own encoding.
        name = names[1] if "SQL_ASCII" in names else names[0]
        self.client_encoding = names[0]
        self.codec = "latin-1" if name == "SQL_ASCII" else encodings.codec(name) or "ascii"
        # Otherwise two spellings of a statement's name might be one name to the backend.
        self.unicode_names = names[1] == "UTF8" and self.codec == "utf-8"
        self.standby = self._parameters.get("in_hot_standby") == b"on"
        self.untold = self.read_only != self._told_read_only
        self.may_write = not self.read_only and not self.standby

    def encode(self, text: str) -> bytes:
        return text.encode(self.codec, errors="replace")

    def greeting(self, *, read_only: bool) -> bytes:
        """The ParameterStatus messages for a client that starts with this choice."""
        self.read_only = self._read_only_at_login = self._told_read_only = read_only
        self._derive()
        shown = self._parameters | ({_DEFAULT_READ_ONLY: b"on" if read_only else b"off"} if self._forced else {})
        return b"".join(backend.ParameterStatus(name.encode(), value).encode() for name, value in shown.items())

    def on_parameter(self, message: bytes) -> bytes | None:
        """A ParameterStatus has come. Returns what the client should see of it."""
        status = backend.read(message)
        assert isinstance(status, backend.ParameterStatus)
        name = status.name.decode(errors="replace")
        self._parameters[name] = status.value
        self._derive()
        if name in _GUARDED or name in ("search_path", "session_authorization"):
            self.stale = True  # it may have slipped by Text
        return None if name == _DEFAULT_READ_ONLY and self._forced else message

    def news(self) -> bytes:
        """What the client must be told before its next ReadyForQuery, if `untold`."""
        self._told_read_only, self.untold = self.read_only, False
        return backend.ParameterStatus(_DEFAULT_READ_ONLY.encode(), b"on" if self.read_only else b"off").encode()

    async def after_statement(self, facts: Facts, queries: "OwnQueries", *, opaque: bool) -> None:
        """`opaque`: it ran code that may have changed any setting."""
        watched = {None, "*", "search_path", "role", "session_authorization", *_GUARDED, *self._ceilings}
        settings = [s for s in facts.settings if s.via != "stored" and s.name in watched]
        if not settings and not opaque:
            return
        self.stale = self.changed_in_transaction = True
        self._local = not opaque and all(setting.local for setting in settings)
        chosen = [setting for setting in settings if setting.name == _DEFAULT_READ_ONLY]
        if chosen and self._forced:
            ((value,),) = await queries.ask(f"SHOW {_DEFAULT_READ_ONLY}")
            await _set(queries, _CHOICE, "" if chosen[-1].via == "reset" else value or "", chosen[-1].local)
            self._has_chosen = True

    def note_custom(self, names: Iterable[str]) -> None:
        if len(self.custom) < _MOST_CUSTOM:
            self.custom.update(name for name in names if "." in name)

    def after_rollback_to(self) -> None:
        self.stale |= self.changed_in_transaction

    def after_transaction(self) -> None:
        if self.changed_in_transaction:
            self.stale, self.changed_in_transaction = True, False

    async def suspend_backstop(self, queries: "OwnQueries") -> None:
        """Let the next statement write outside a transaction. `restore` ends that before anything else runs."""
        if self._forced and self.may_write:
            self.stale = True
            await queries.ask(f"SET {_DEFAULT_READ_ONLY} = off")

    async def restore(self, queries: "OwnQueries") -> None:
        """Read the settings that matter, and put back those that the client may not change. SHOW takes no snapshot."""
        names = [*sorted(_GUARDED), *self._ceilings, *[_CHOICE] * self._has_chosen]
        answers = await queries.ask_all(*(f"SHOW {name}" for name in names))
        now = {name: rows[0][0] or "" for name, rows in zip(names, answers, strict=True)}
        # Within a batch, the backend has not reported a new encoding yet.
        self._parameters["client_encoding"] = now["client_encoding"].encode()
        self.counting = now["track_counts"] == "on"
        if self._has_chosen:
            self.read_only = now[_CHOICE] == "on" if now[_CHOICE] else self._read_only_at_login
        self._derive()
        for name in self._forced:
            if now[name] != "on":
                await _set(queries, name, "on", local=False)
        for name, ceiling in self._ceilings.items():
            if not 0 < (milliseconds(now[name]) or 0) <= ceiling:
                await _set(queries, name, str(ceiling), self._local)
        self.stale = self._local = False


async def _set(queries: "OwnQueries", name: str, value: str, local: bool) -> None:
    await queries.finish(queries.batch(f"SET {'LOCAL ' * local}{name} = '{value}'", notices=False))
