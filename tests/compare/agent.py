"""An agent and its approver, who write down all that they send and all that comes back."""

import re
from dataclasses import dataclass, field

from pginterlock.wire import backend
from pginterlock.wire.frontend import Execute, Query, Sync
from tests.support.conversation import errors, statement
from tests.support.lockstep import STYLES, Lockstep

# Besides one statement at a time: all of them in one Query, and all of them before one Sync.
WAYS = (*STYLES, "one query", "pipeline")
TICKET = re.compile(r"held for approval as ticket (\w+)")


@dataclass
class Step:
    """Something that was done, and what was seen as a result, as lines of text."""

    action: str
    seen: list[str] = field(default_factory=list)


class Closed(Exception):
    pass


def reply_text(reply):
    if isinstance(reply, backend.RowDescription):
        return re.sub(r"table=[1-9]\d*", "table=(oid)", repr(reply))
    if isinstance(reply, backend.NotificationResponse):
        return f"NotificationResponse{reply.channel, reply.payload}"
    return repr(reply)


def held_ticket(reply):
    if isinstance(reply, backend.ErrorResponse | backend.NoticeResponse):
        found = TICKET.search(reply.fields["M"].decode(errors="replace"))
        return found and found[1]
    return None


class Connection(Lockstep):
    """A hold that waits announces itself in a notice, and is decided there and then."""

    def __init__(self, agent):
        super().__init__(agent.proxy.port, agent.db, "simple")
        self.agent = agent
        agent.steps.append(Step("connect", [repr(pair) for pair in sorted(self.login.parameters.items())]))

    def send(self, *messages, split_by=None):
        self.agent.steps.append(Step(" ".join(map(repr, messages))))
        super().send(*messages, split_by=split_by)

    def message(self):
        if (found := self.next()) is None:
            raise Closed("the proxy closed the connection")
        reply = backend.decode(*found)
        self.agent.steps[-1].seen.append(reply_text(reply))
        if isinstance(reply, backend.NoticeResponse) and (ticket := held_ticket(reply)):
            self.agent.decide(ticket, self.agent.rng.choice(["approve", "approve", "reject"]))
        return reply

    def exchange(self, *messages, split_by=None):
        """Sends the messages at once, and reads up to the last ReadyForQuery that they call for."""
        self.send(*messages, split_by=split_by)
        due = sum(isinstance(message, Query | Sync) for message in messages)
        extended = any(isinstance(message, Execute) for message in messages)
        replies = []
        while due:
            replies.append(reply := self.message())
            # Once COPY has started, Postgres ignores the Sync that followed its Execute.
            due -= isinstance(reply, backend.ReadyForQuery) or (extended and isinstance(reply, backend.CopyInResponse))
        return replies


class Agent:
    """A statement is its text, or a tuple of a text and the whole numbers for each {} in it."""

    def __init__(self, proxy, db):
        self.proxy, self.db = proxy, db
        self.steps = []
        self.rng = self.connection = None

    def connect(self):
        self.disconnect()
        self.connection = Connection(self)

    def disconnect(self):
        if self.connection:
            self.connection.socket.close()

    def directly(self, sql):
        self.steps.append(Step(f"on a direct connection: {sql}"))
        self.db.run(sql)

    def post(self, path, **body):
        reply = self.proxy.api.post(f"/api/v1/{path}", json=body)
        self.steps.append(Step(f"POST {path} {body}", [f"HTTP {reply.status_code}"]))
        return reply.json()

    def decide(self, ticket, decision, **body):
        self.post(f"tickets/{ticket}/{decision}", **({"reason": "Not these rows."} if decision == "reject" else body))

    def send(self, statements, way=None, *, persist=False):
        """Returns the replies. One at a time, it stops at the first error unless it is to `persist`."""
        way, connection = way or self.rng.choice(WAYS), self.connection
        statements = [(each,) if isinstance(each, str) else each for each in statements]
        if way == "one query":
            return connection.query("; ".join(sql.format(*values) for sql, *values in statements))
        if way == "pipeline":
            parts = [statement(sql.format("$1::int", "$2::int"), *values) for sql, *values in statements]
            return connection.exchange(*(message for part in parts for message in part), Sync())
        connection.style, replies = way, []
        for each in statements:
            replies += connection.run(*each)
            if errors(replies) and not persist:
                break
        return replies

    def attempt(self, statements, way=None):
        """Sends the statements and leaves no transaction open. Returns the ticket that held them, if one did."""
        replies = self.send(statements, way)
        if replies[-1].status != b"I":
            self.connection.query("ROLLBACK")
        return next(filter(None, (held_ticket(r) for r in replies if isinstance(r, backend.ErrorResponse))), None)

    def insist(self, statements):
        """While they are held: has the ticket decided, or not, and sends them again."""
        way = self.rng.choice(WAYS)
        ticket = self.attempt(statements, way)
        for _ in range(3):
            if not ticket:
                break
            if decision := self.rng.choice(["approve"] * 4 + ["reject", None]):
                self.decide(ticket, decision)
            if self.rng.random() < 0.1:
                self.connect()
            ticket = self.attempt(statements, way)
            if not ticket and self.rng.random() < 0.3:  # an approval is good once, and a rejection lasts
                self.attempt(statements, way)
