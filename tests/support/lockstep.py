"""A client that sends one statement and waits for its answer, as most drivers do."""

from pginterlock.wire.frontend import Bind, Describe, Execute, Parse, Query, Sync
from tests.support.conversation import Conversation, errors

STYLES = ("simple", "unnamed", "prepared")


class Lockstep(Conversation):
    """Each {} in a statement stands for a whole number."""

    def __init__(self, port, db, style):
        super().__init__(port, db)
        self.style = style
        self._names = {}

    def start_statement(self, sql, *values):
        if self.style == "simple":
            self.send(Query(sql.format(*values).encode()))
            return
        text = sql.format(*(f"${number + 1}" for number in range(len(values)))).encode()
        name = self._names.get(text, b"") if self.style == "prepared" else b""
        if self.style == "prepared" and not name:
            self.send(Parse(b"s%d" % len(self._names), text, (23,) * len(values)), Sync())
            if not errors(self.until()):
                name = self._names[text] = b"s%d" % len(self._names)
        parse = [] if name else [Parse(b"", text, (23,) * len(values))]
        bind = Bind(b"", name, (), tuple(b"%d" % value for value in values), (0,))
        self.send(*parse, bind, Describe(b"P", b""), Execute(b""), Sync())

    def run(self, sql, *values):
        self.start_statement(sql, *values)
        return self.until()

    def status(self):
        return self.query("")[-1].status
