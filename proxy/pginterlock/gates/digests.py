"""The digests that bind an approval to the statements that its approver saw. Tickets store them: they are a format."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from pginterlock.gates.call import Call, type_of
from pginterlock.radius.backend import Bound
from pginterlock.sql.facts import Effect
from pginterlock.sql.parser import LARGE_TEXT
from pginterlock.sql.shape import loosen

Digests = tuple[bytes, bytes | None, tuple[str, ...]]  # exact, loose, and what the loose one leaves free

_FRESH_TYPES = {1114: "timestamp", 1184: "timestamp", 2950: "uuid"}
_FRESH_TEXT = re.compile(
    rb"(?P<timestamp>\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)?)"
    rb"|(?P<uuid>[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12})"
)


def digest(parts: Iterable[bytes | None], start: bytes = b"") -> bytes:
    total = hashlib.sha256(start)
    for part in parts:
        total.update(b"-" if part is None else b"%d:" % len(part))
        total.update(part or b"")
    return total.digest()


def _parts(call: Call, text: str, values: Sequence[bytes | None]) -> list[bytes | None]:
    # The resolved tables are bound too: a temporary table can come to stand in front of a real one, or cease to.
    about = repr((call.plan.subject.tables, call.bound.types, call.bound.formats))
    return [text.strip().encode(errors="surrogatepass"), about.encode(), *values]


def exact_digest(calls: Iterable[Call], start: bytes = b"") -> bytes:
    for call in calls:
        start = digest(_parts(call, call.text, call.bound.values), start)
    return start


def loose_digest(calls: Sequence[Call]) -> tuple[bytes | None, tuple[str, ...]]:
    """The digest with timestamps and UUIDs outside any WHERE left free, and which those are. None if there are none."""
    total, freed = b"", dict[str, None]()
    if sum(len(text) for text in {call.text for call in calls}) > 4 * LARGE_TEXT:
        return None, ()
    loosened = lru_cache(maxsize=None)(loosen)
    for call in calls:
        text, values = call.text, list(call.bound.values)
        if call.plan.facts.effect is Effect.WRITE and len(text) <= LARGE_TEXT:
            loose = loosened(text)
            text = loose.text
            freed.update(dict.fromkeys(loose.freed))
            for number in sorted(loose.parameters):
                if number <= len(values) and (kind := _fresh_kind(call.bound, number - 1)):
                    values[number - 1] = b"\0" + kind.encode()
                    freed[f"${number}: {kind}"] = None
        total = digest(_parts(call, text, values), total)
    return (total, tuple(freed)) if freed else (None, ())


def _fresh_kind(bound: Bound, index: int) -> str | None:
    value = bound.values[index]
    if value is None:
        return None
    if bound.formats[index]:
        return _FRESH_TYPES.get(type_of(bound, index))
    found = _FRESH_TEXT.fullmatch(value)
    return found and ("timestamp" if found["timestamp"] else "uuid")
