"""The session's settings: how its text is read, the read-only backstop, and the ceilings on its timeouts.

The backend always has `default_transaction_read_only` on. What the client believes that setting to be is kept in
`interlock.read_only`, where Postgres rolls it back and resets it just as it would the real one.
"""

from pginterlock.connection.asker import Asker
from pginterlock.connection.client import Client
from pginterlock.connection.handshake.parameters import milliseconds
from pginterlock.connection.login import Login
from pginterlock.gates.refusal import Refusal
from pginterlock.sql.facts import Facts
from pginterlock.wire import backend, encodings

_DEFAULT_READ_ONLY = "default_transaction_read_only"
_CHOICE = "interlock.read_only"
_GUARDED = frozenset({_DEFAULT_READ_ONLY, "standard_conforming_strings", "track_counts", "client_encoding"})


class Environment:
    def __init__(self, login: Login, client: Client, *, backstop: bool) -> None:
        self.backstop = backstop  # off in observe mode
        self.parameters = dict(login.parameters)
        self.read_only = self.initial_read_only = bool(login.read_only)
        self.counting = True  # track_counts
        self.unsettled = False  # a setting may have changed: call `settle` before the next statement
        self.changed_in_transaction = False  # and so may change back when it ends
        self._ceilings = dict(login.agent.timeouts)
        self._client = client
        self._has_chosen = False
        self._local = False
        self._told_read_only: bool | None = None
        self.codec = "ascii"
        self._read_encoding()

    @property
    def standby(self) -> bool:
        return self.parameters.get("in_hot_standby") == b"on"

    @property
    def may_write(self) -> bool:
        return not self.read_only and not self.standby

    @property
    def unicode_names(self) -> bool:
        """Otherwise two spellings of a statement's name might be one name to the backend."""
        return self.parameters.get("server_encoding") == b"UTF8" and self.codec == "utf-8"

    def _read_encoding(self) -> None:
        names = [self.parameters.get(name, b"").decode() for name in ("client_encoding", "server_encoding")]
        # With SQL_ASCII on either side nothing is converted, and the backend reads the bytes in its own encoding.
        name = names[1] if "SQL_ASCII" in names else names[0]
        self.codec = "latin-1" if name == "SQL_ASCII" else encodings.codec(name) or "ascii"

    def decode(self, raw: bytes) -> str:
        try:
            return raw.decode(self.codec)
        except UnicodeDecodeError as error:
            encoding = self.parameters.get("client_encoding", b"").decode()
            reason = f"byte {error.start + 1} of the statement cannot be read in client_encoding {encoding}"
            raise Refusal("22021", reason, "Send it as UTF8, with client_encoding set to match.") from error

    def encode(self, text: str) -> bytes:
        return text.encode(self.codec, errors="replace")

    def greeting(self) -> bytes:
        shown = dict(self.parameters)
        if self.backstop:
            self._told_read_only = self.read_only
            shown[_DEFAULT_READ_ONLY] = b"on" if self.read_only else b"off"
        return b"".join(backend.ParameterStatus(name.encode(), value).encode() for name, value in shown.items())

    def on_parameter(self, message: bytes) -> bytes | None:
        """A ParameterStatus has come. Returns what the client should see of it."""
        raw_name, value, _ = message[5:].split(b"\0")
        name = raw_name.decode(errors="replace")
        self.parameters[name] = value
        self._read_encoding()
        if name in _GUARDED or name in ("search_path", "session_authorization"):
            self.unsettled = True  # it may have slipped by Text
        return None if self.backstop and name == _DEFAULT_READ_ONLY else message

    def report(self) -> None:
        """Call before ReadyForQuery."""
        if self.backstop and self._told_read_only != self.read_only:
            self._told_read_only = self.read_only
            value = b"on" if self.read_only else b"off"
            self._client.write(backend.ParameterStatus(_DEFAULT_READ_ONLY.encode(), value).encode())

    async def after(self, facts: Facts, asker: Asker, *, opaque: bool) -> None:
        """A statement has run."""
        watched = {None, "*", "search_path", "role", "session_authorization", *_GUARDED, *self._ceilings}
        settings = [s for s in facts.settings if s.via != "stored" and s.name in watched]
        if not settings and not opaque:
            return
        self.unsettled = self.changed_in_transaction = True
        self._local = not opaque and all(setting.local for setting in settings)
        chosen = [setting for setting in settings if setting.name == _DEFAULT_READ_ONLY]
        if chosen and self.backstop:
            ((value,),) = await asker.ask(f"SHOW {_DEFAULT_READ_ONLY}")
            await self._set(asker, _CHOICE, "" if chosen[-1].via == "reset" else value or "", chosen[-1].local)
            self._has_chosen = True

    async def settle(self, asker: Asker) -> None:
        """Read the settings that matter, and put back those that the client may not change. SHOW takes no snapshot."""
        names = [*sorted(_GUARDED), *self._ceilings, *[_CHOICE] * self._has_chosen]
        answers = await asker.ask_all(*(f"SHOW {name}" for name in names))
        now = {name: rows[0][0] or "" for name, rows in zip(names, answers, strict=True)}
        # Within a batch, the backend has not reported a new encoding yet.
        self.parameters["client_encoding"] = now["client_encoding"].encode()
        self._read_encoding()
        self.counting = now["track_counts"] == "on"
        if self._has_chosen:
            self.read_only = now[_CHOICE] == "on" if now[_CHOICE] else self.initial_read_only
        for name in (_DEFAULT_READ_ONLY, "standard_conforming_strings"):
            if self.backstop and now[name] != "on":
                await self._set(asker, name, "on", local=False)
        for name, ceiling in self._ceilings.items():
            if not 0 < (milliseconds(now[name].encode()) or 0) <= ceiling:
                await self._set(asker, name, str(ceiling), self._local)
        self.unsettled = self._local = False

    @staticmethod
    async def _set(asker: Asker, name: str, value: str, local: bool) -> None:
        await asker.finish(asker.batch(f"SET {'LOCAL ' * local}{name} = '{value}'", notices=False))

    def transaction_boundary(self, *, ended: bool) -> None:
        """COMMIT, ROLLBACK or ROLLBACK TO has run."""
        if self.changed_in_transaction:
            self.unsettled = True
            self.changed_in_transaction = not ended
