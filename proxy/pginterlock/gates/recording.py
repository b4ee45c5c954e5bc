"""All that a transaction sends, with a digest of each answer, so that the proxy could run it again by itself."""

import base64
import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from pginterlock.gates.call import Call
from pginterlock.gates.job import MOST_STATEMENTS, Job
from pginterlock.gates.settings import Agent
from pginterlock.radius.backend import NO_VALUES, Bound
from pginterlock.sql.facts import Effect
from pginterlock.sql.words import Words
from pginterlock.upstream.payload import AS_TEXT, Fetch, Result

MOST_BYTES = 1024 * 1024
TOO_LARGE = f"its transaction has more than {MOST_STATEMENTS:,} statements, or more than 1 MB of text and values"

_RETURNING = Words("returning")
_NONCE = 12


class Answer(NamedTuple):
    rows: int | None  # as its command tag has them
    digest: str  # of the rows that it returned

    @classmethod
    def of(cls, result: Result) -> "Answer":
        return cls(result.rows, (result.returned or hashlib.sha256()).hexdigest())


class Sent(NamedTuple):
    text: str
    bound: Bound = NO_VALUES
    fetch: Fetch = AS_TEXT
    answer: Answer | None = None  # None if it has not run
    job: int | None = None  # the same for those that came together


class Script(NamedTuple):
    """A whole transaction, without its BEGIN and COMMIT. Stored encrypted, it is a format."""

    settings: dict[str, str]
    isolation: str
    statements: Sequence[Sent]
    with_commit: bool  # the last of them came in one job with the end of the transaction

    def sealed(self, key: bytes, ticket_key: str) -> str:
        nonce, plain = os.urandom(_NONCE), orjson.dumps(self, default=_as_json)
        return base64.b64encode(nonce + AESGCM(key).encrypt(nonce, plain, ticket_key.encode())).decode()

    @classmethod
    def opened(cls, sealed: str, key: bytes, ticket_key: str) -> "Script | None":
        """None if it was sealed with another key, or for another ticket."""
        data = base64.b64decode(sealed)
        try:
            settings, isolation, sent, with_commit = orjson.loads(
                AESGCM(key).decrypt(data[:_NONCE], data[_NONCE:], ticket_key.encode())
            )
        except InvalidTag:
            return None
        statements = [
            Sent(
                text,
                Bound(tuple(types), tuple(formats), tuple(None if v is None else base64.b64decode(v) for v in values)),
                Fetch(tuple(fetch[0]), fetch[1]),
                Answer(*answer) if answer else None,
                job,
            )
            for text, (types, formats, values), fetch, answer, job in sent
        ]
        return cls(settings, isolation, statements, with_commit)


def _as_json(value: object) -> object:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else list(value)  # type: ignore[call-overload]


@lru_cache(maxsize=256)
def script_key(agent: Agent, lasting_secret: bytes | None) -> bytes:
    """From the record's key, or else from the agent's passwords. Every replica has those, and the store has neither."""
    return hashlib.scrypt(lasting_secret or agent.secret or b"", salt=agent.name.encode(), n=2**14, r=8, p=1, dklen=32)


def may_return_rows(call: Call) -> bool:
    facts = call.plan.facts
    if facts.effect is Effect.WRITE:
        reads = facts.kind == "select" or (facts.kind == "copy" and not facts.copy_in)
        return facts.explain_analyze or reads or _RETURNING.any_in(call.text)
    return facts.effect is Effect.READ or facts.kind == "call"


class Recording:
    """One transaction's. Once it has an `obstacle` it keeps nothing."""

    def __init__(self) -> None:
        self.obstacle: str | None = None
        self._calls: list[tuple[Call, Result]] = []
        self._statements = self._size = 0

    def stop(self, obstacle: str) -> None:
        self.obstacle, self._calls = self.obstacle or obstacle, []

    def add(self, call: Call) -> None:
        """Just before it is sent."""
        self._statements += call.times
        self._size += call.size
        if self._statements > MOST_STATEMENTS or self._size > MOST_BYTES:
            self.stop(TOO_LARGE)
        elif not self.obstacle:
            call.payload.result.hash_rows()
            self._calls.append((call, call.payload.result))

    def with_rest(self, rest: Iterable[Call]) -> list[tuple[Call, Sent]]:
        """What has run, and then these."""
        jobs: dict[Job | None, int | None] = {None: None}

        def sent(call: Call, within: Call, answer: Answer | None) -> tuple[Call, Sent]:
            return call, Sent(call.text, call.bound, within.fetch, answer, jobs.setdefault(within.job, len(jobs)))

        ran = [
            sent(one, call, Answer.of(result)._replace(rows=one.rows) if call.times > 1 else Answer.of(result))
            for call, result in self._calls
            for one in call.each()
        ]
        return ran + [sent(call, call, None) for call in rest]
