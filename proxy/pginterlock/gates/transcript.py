"""A transaction's statements, kept for its ticket and its entry in the record."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from pginterlock.gates.call import Call
from pginterlock.gates.digests import Digests, digest, exact_digest, loose_digest
from pginterlock.gates.plan import KEY_SIZE, LARGE_TEXT
from pginterlock.radius.evidence import Step
from pginterlock.sql.facts import Facts, SqlError
from pginterlock.sql.shape import shape
from pginterlock.sql.statements import analyze

# A transaction keeps this much whole. The rest still binds its approval, and is shown as a count for each kind.
KEPT_STATEMENTS = 1000
KEPT_BYTES = 1024 * 1024
KINDS = 200
_KEPT_READS = 20


def shape_of(text: str) -> str:
    try:
        return shape(text) if len(text) <= LARGE_TEXT else "/* a very large statement */"
    except SqlError:
        return "/* a statement that does not parse */"


class Transcript:
    __slots__ = ("_rest", "_rest_digest", "calls", "omitted", "reads", "size")

    def __init__(self) -> None:
        self.calls: list[Call] = []
        # The text of the latest plain reads. They bind nothing, unless no other statement explains a change.
        self.reads: deque[str] = deque(maxlen=_KEPT_READS)
        self.omitted = 0
        self.size = 0  # of all text and values, in bytes
        self._rest: dict[Facts | None, Step] = {}
        self._rest_digest = b""

    def __len__(self) -> int:
        return len(self.calls) + self.omitted

    def rolled_back(self, call: Call, to: int) -> None:
        """Without the savepoint's name, which an ORM makes up afresh each time."""
        if len(self) > to:
            self.add(Call(call.plan, f"ROLLBACK TO SAVEPOINT s /* undoes the {len(self) - to:,} before it */"))

    def add(self, call: Call) -> None:
        calls = self.calls
        self.size += len(call.text)
        for value in call.bound.values:
            self.size += len(value or b"")
        if len(calls) < KEPT_STATEMENTS and (self.size <= KEPT_BYTES or not calls):
            calls.append(call)
            return
        self.omitted += 1
        self._rest_digest = exact_digest([call], self._rest_digest)
        facts = call.plan.facts
        kind = facts if facts in self._rest or len(self._rest) < KINDS else None
        if step := self._rest.get(kind):
            self._rest[kind] = _one_more(step, call)
        else:
            self._rest[kind] = _step(call) if kind else Step("/* statements of further kinds */", rows=call.rows)

    def digests(self) -> Digests:
        if not self.calls:
            return digest(read.encode() for read in self._read_statements()), None, ()
        loose, freed = (None, ()) if self.omitted else loose_digest(self.calls)
        return exact_digest(self.calls, self._rest_digest), loose, freed

    def steps(self) -> list[Step]:
        """Grouped by shape, in the order in which each shape first ran."""
        if not self.calls:
            return [Step(read) for read in self._read_statements()]
        shapes = lru_cache(maxsize=None)(shape_of)
        groups: dict[object, Step] = {}
        for index, call in enumerate(self.calls):
            text = call.text
            # Every statement of a short transaction is shown as it was sent.
            key = index if len(self.calls) <= 20 or len(text) > LARGE_TEXT else shapes(text)
            groups[key] = _one_more(groups[key], call) if key in groups else _step(call)
        steps = [*groups.values(), *self._rest.values()]
        return [
            replace(s, sql=f"/* the first of {s.count:,}; their values may differ */ {s.sql}") if s.count > 1 else s
            for s in steps
        ]

    def _read_statements(self) -> list[str]:
        """A known read is kept as it was sent and any other as it was parsed. A ticket must not tell them apart."""
        statements: list[str] = []
        for text in self.reads:
            with suppress(SqlError):
                statements += [one.text for one in analyze(text)] if len(text) <= KEY_SIZE else [text]
        return statements


def _step(call: Call) -> Step:
    text, values = call.masked()
    return Step(text, rows=call.rows, values=values)


def _one_more(step: Step, call: Call) -> Step:
    rows = None if step.rows is None or call.rows is None else step.rows + call.rows
    return replace(step, count=step.count + 1, rows=rows)


def script(steps: Sequence[Step]) -> str:
    """The whole transaction as one text."""
    lines = []
    for step in steps:
        end = "\n;" if "--" in step.sql.rpartition("\n")[2] else ";"
        lines.append(step.sql + end)
    return "\n".join(lines)
