"""One call of the agent's tool: a connection through the proxy, and a statement that may have to wait."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import psycopg

from pginterlock.demo.mistakes import Outcome

_TICKET = re.compile(r"held for approval as ticket (\w+)")


@dataclass(frozen=True, slots=True)
class Reply:
    outcome: Outcome
    text: str  # the rows or command tags, or else the message
    ticket: str | None = None


def _message(text: str) -> Reply:
    if held := _TICKET.search(text):
        return Reply("held", text, held[1])
    return Reply("refused" if text.startswith("interlock: ") else "failed", text)


class Call:
    """The statement is sent at once. Leaving the `with` block ends its wait, and its ticket stays."""

    def __init__(self, dsn: str, sql: str) -> None:
        self._held: Reply | None = None
        self._connection = psycopg.connect(dsn, autocommit=True)
        self._connection.add_notice_handler(self._on_notice)
        self._thread = ThreadPoolExecutor(1)
        self._answer = self._thread.submit(self._send, sql)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._answer.done():
            with suppress(psycopg.Error):
                self._connection.cancel_safe()
        self._thread.shutdown()
        self._connection.close()

    def heard(self) -> Reply | None:
        """The first thing that the agent is told: the notice of a hold, or else the answer."""
        return self._held or self.answer()

    def answer(self) -> Reply | None:
        return self._answer.result() if self._answer.done() else None

    def _on_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        if (reply := _message(notice.message_primary or "")).ticket:
            self._held = reply

    def _send(self, sql: str) -> Reply:
        try:
            return Reply("ran", "; ".join(_results(self._connection.execute(sql))))
        except psycopg.Error as error:
            return _message(error.diag.message_primary or str(error))


def _results(cursor: psycopg.Cursor[Any]) -> list[str]:
    results = []
    while True:
        if cursor.description:
            results += [", ".join(map(str, row)) for row in cursor.fetchall()]
        else:
            results.append(cursor.statusmessage or "")
        if not cursor.nextset():
            return results
