"""A logged-in socket, for message sequences that no driver sends."""

import socket
import time

from pginterlock.wire import backend
from pginterlock.wire.frontend import Bind, Execute, Parse, Query
from tests.server.support import Raw


def statement(sql, *values):
    """The extended protocol's three messages, without a Sync."""
    return [Parse(b"", sql.encode()), Bind(b"", b"", (), tuple(str(v).encode() for v in values)), Execute(b"")]


class Conversation(Raw):
    def __init__(self, port, db):
        super().__init__(port)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.start(user=db.name, database=db.name)
        self.login = self.log_in(db)

    def send(self, *messages, split_by=None):
        """`split_by` is a Random: the bytes go out in pieces, a few of them after a pause."""
        data = b"".join(message if isinstance(message, bytes) else message.encode() for message in messages)
        while split_by and data:
            size = split_by.choice([1, 3, 7, 30, 200, 2000])
            self.socket.sendall(data[:size])
            data = data[size:]
            if split_by.random() < 0.1:
                time.sleep(0.001)
        self.socket.sendall(data)

    def until(self, kind=backend.ReadyForQuery):
        replies = [self.message()]
        while not isinstance(replies[-1], kind):
            replies.append(self.message())
        return replies

    def query(self, sql):
        self.send(Query(sql.encode()))
        return self.until()

    def rest(self):
        """Every reply up to the end of the connection."""
        return [backend.decode(*message) for message in iter(self.next, None)]


def errors(replies):
    return [reply.fields["C"].decode() for reply in replies if isinstance(reply, backend.ErrorResponse)]


def comparable(reply):
    if isinstance(reply, backend.ErrorResponse | backend.NoticeResponse):
        return type(reply).__name__, *(reply.fields.get(code) for code in "SCMP")
    if isinstance(reply, backend.NotificationResponse):
        return reply.channel, reply.payload
    return reply
