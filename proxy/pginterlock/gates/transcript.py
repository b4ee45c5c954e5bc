"""A transaction's statements: how they are masked for people, and the digests that bind an approval to them."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from psycopg import pq
from psycopg.adapt import Transformer

from pginterlock.gates.judged import LARGE_TEXT, Judged
from pginterlock.radius.backend import NO_VALUES, Bound
from pginterlock.radius.evidence import MASK, Step
from pginterlock.sql.facts import Effect, Facts, SqlError
from pginterlock.sql.lineage import redact
from pginterlock.sql.shape import loosen, shape

# A transaction keeps this much whole. The rest still binds its approval, and is shown as a count for each kind.
KEPT_STATEMENTS = 1000
KEPT_BYTES = 1024 * 1024
KINDS = 200
SHOWN_VALUES = 100
SHOWN_VALUE = 200  # characters
_KEPT_READS = 20
_SMALL = 2000  # bytes of text and values

_FRESH_TYPES = {1114: "timestamp", 1184: "timestamp", 2950: "uuid"}
_FRESH_TEXT = re.compile(
    rb"(?P<timestamp>\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)?)"
    rb"|(?P<uuid>[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12})"
)


class Entry(NamedTuple):
    judged: Judged
    bound: Bound
    rows: int | None = None

    def masked(self) -> tuple[str, list[str | None]]:
        """The text and the values, as a ticket or the record may keep them."""
        text, secret = self.masked_text()
        if not self.bound.values or secret is None:
            return text, []
        count = min(len(self.bound.values), SHOWN_VALUES)
        return text, [MASK if index + 1 in secret else _shown(self.bound, index) for index in range(count)]

    def masked_text(self) -> tuple[str, Collection[int] | None]:
        """With the numbers of the parameters that are secret; None if any may be."""
        text, judgement = self.judged.statement.text.strip(), self.judged.judgement
        secret: Collection[int] = ()
        if judgement.near_secrets or judgement.facts.effect is not Effect.WRITE:
            try:
                if len(text) > LARGE_TEXT:
                    raise SqlError("too large")
                text, secret = redact(text, judgement.hidden)
            except SqlError:
                return f"/* a {judgement.facts.kind.upper()} of {len(text):,} characters, too large to mask */", None
        elif len(text) > LARGE_TEXT:
            text = f"{text[:LARGE_TEXT]} /* cut here: {len(text):,} characters in all */"
        return text, secret


def _type(bound: Bound, index: int) -> int:
    return bound.types[index] if index < len(bound.types) else 0


@lru_cache(maxsize=256)
def _binary_loader(oid: int) -> Any:
    return Transformer().get_loader(oid, pq.Format.BINARY)


def _shown(bound: Bound, index: int) -> str | None:
    value = bound.values[index]
    if value is None:
        return None
    loaded: object = None
    if not bound.formats[index]:
        loaded = value[: SHOWN_VALUE * 4 + 4].decode(errors="replace")
    elif len(value) <= LARGE_TEXT:
        try:
            loaded = _binary_loader(_type(bound, index)).load(value)
        except Exception:  # the bytes are the client's, and each type's loader fails in its own way
            loaded = None
    text = f"\\x{value[:SHOWN_VALUE].hex()}" if loaded is None or isinstance(loaded, bytes) else str(loaded)
    return text if len(text) <= SHOWN_VALUE else f"{text[:SHOWN_VALUE]}…"


def digest(parts: Iterable[bytes | None], start: bytes = b"") -> bytes:
    total = hashlib.sha256(start)
    for part in parts:
        total.update(b"-" if part is None else b"%d:" % len(part))
        total.update(part or b"")
    return total.digest()


def _parts(entry: Entry, text: str, values: Sequence[bytes | None]) -> list[bytes | None]:
    # The resolved tables are bound too: a temporary table can come to stand in front of a real one, or cease to.
    about = repr((entry.judged.judgement.subject.tables, entry.bound.types, entry.bound.formats))
    return [text.strip().encode(errors="surrogatepass"), about.encode(), *values]


def exact_digest(entries: Iterable[Entry], start: bytes = b"") -> bytes:
    for entry in entries:
        start = digest(_parts(entry, entry.judged.statement.text, entry.bound.values), start)
    return start


def loose_digest(entries: Sequence[Entry]) -> tuple[bytes | None, tuple[str, ...]]:
    """The digest with timestamps and UUIDs outside any WHERE left free, and which those are. None if there are none."""
    total, freed = b"", dict[str, None]()
    if sum(len(text) for text in {entry.judged.statement.text for entry in entries}) > 4 * LARGE_TEXT:
        return None, ()
    loosened = lru_cache(maxsize=None)(loosen)
    for entry in entries:
        text, values = entry.judged.statement.text, list(entry.bound.values)
        if entry.judged.judgement.facts.effect is Effect.WRITE and len(text) <= LARGE_TEXT:
            loose = loosened(text)
            text = loose.text
            freed.update(dict.fromkeys(loose.freed))
            for number in sorted(loose.parameters):
                if number <= len(values) and (kind := _fresh_kind(entry.bound, number - 1)):
                    values[number - 1] = b"\0" + kind.encode()
                    freed[f"${number}: {kind}"] = None
        total = digest(_parts(entry, text, values), total)
    return (total, tuple(freed)) if freed else (None, ())


def _fresh_kind(bound: Bound, index: int) -> str | None:
    value = bound.values[index]
    if value is None:
        return None
    if bound.formats[index]:
        return _FRESH_TYPES.get(_type(bound, index))
    found = _FRESH_TEXT.fullmatch(value)
    return found and ("timestamp" if found["timestamp"] else "uuid")


def shape_of(text: str) -> str:
    try:
        return shape(text) if len(text) <= LARGE_TEXT else "/* a very large statement */"
    except SqlError:
        return "/* a statement that does not parse */"


class Transcript:
    __slots__ = ("_entries", "_later", "_later_size", "_rest", "_rest_digest", "omitted", "reads", "size")

    def __init__(self) -> None:
        # Plain reads bind nothing, unless nothing else explains a change.
        self.reads: deque[bytes] = deque(maxlen=_KEPT_READS)
        self._entries: list[Entry] = []
        self._later: list[Callable[[], Entry]] = []
        self._rest: dict[Facts | None, Step] = {}
        self._rest_digest = b""
        self.omitted = self.size = self._later_size = 0

    @property
    def entries(self) -> list[Entry]:
        if self._later:
            self._catch_up()
        return self._entries

    @property
    def small(self) -> bool:
        return self.size + self._later_size < _SMALL

    def __len__(self) -> int:
        return len(self.entries) + self.omitted

    def add_later(self, make: Callable[[], Entry], size: int) -> None:
        """Most small transactions are not read until the record takes them, many at a time."""
        self._later.append(make)
        self._later_size += size
        if self._later_size >= _SMALL or self.size >= _SMALL:
            self._catch_up()

    def _catch_up(self) -> None:
        later, self._later, self._later_size = self._later, [], 0
        for make in later:
            self.add(make())

    def rolled_back(self, judged: Judged, to: int) -> None:
        """Without the savepoint's name, which an ORM makes up afresh each time."""
        if len(self) > to:
            text = f"ROLLBACK TO SAVEPOINT s /* undoes the {len(self) - to:,} before it */"
            self.add(Entry(judged._replace(statement=replace(judged.statement, text=text)), NO_VALUES))

    def add(self, entry: Entry) -> None:
        entries = self.entries
        self.size += len(entry.judged.statement.text)
        for value in entry.bound.values:
            self.size += len(value or b"")
        if len(entries) < KEPT_STATEMENTS and (self.size <= KEPT_BYTES or not entries):
            entries.append(entry)
            return
        self.omitted += 1
        self._rest_digest = exact_digest([entry], self._rest_digest)
        facts = entry.judged.statement.facts
        kind = facts if facts in self._rest or len(self._rest) < KINDS else None
        if step := self._rest.get(kind):
            self._rest[kind] = _one_more(step, entry)
        else:
            self._rest[kind] = _step(entry) if kind else Step("/* statements of further kinds */", rows=entry.rows)

    def digests(self) -> tuple[bytes, bytes | None, tuple[str, ...]]:
        if not self.entries:
            return digest(self.reads), None, ()
        loose, freed = (None, ()) if self.omitted else loose_digest(self.entries)
        return exact_digest(self.entries, self._rest_digest), loose, freed

    def steps(self) -> list[Step]:
        """Grouped by shape, in the order in which each shape first ran."""
        if not self.entries:
            return [Step(read.decode(errors="replace")) for read in self.reads]
        shapes = lru_cache(maxsize=None)(shape_of)
        groups: dict[object, Step] = {}
        for index, entry in enumerate(self.entries):
            text = entry.judged.statement.text
            # Every statement of a short transaction is shown as it was sent.
            key = index if len(self.entries) <= 20 or len(text) > LARGE_TEXT else shapes(text)
            groups[key] = _one_more(groups[key], entry) if key in groups else _step(entry)
        steps = [*groups.values(), *self._rest.values()]
        return [
            replace(s, sql=f"/* the first of {s.count:,}; their values may differ */ {s.sql}") if s.count > 1 else s
            for s in steps
        ]


def _step(entry: Entry) -> Step:
    text, values = entry.masked()
    return Step(text, rows=entry.rows, values=values)


def _one_more(step: Step, entry: Entry) -> Step:
    rows = None if step.rows is None or entry.rows is None else step.rows + entry.rows
    return replace(step, count=step.count + 1, rows=rows)


def script(steps: Sequence[Step]) -> str:
    """The whole transaction as one text."""
    lines = []
    for step in steps:
        end = "\n;" if "--" in step.sql.rpartition("\n")[2] else ";"
        lines.append(step.sql + end)
    return "\n".join(lines)
