"""A transaction's statements, kept for its ticket and its entry in the record."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from pginterlock.gates.call import Call
from pginterlock.gates.digests import Digests, digest, digests, is_aside
from pginterlock.gates.job import Foreseen
from pginterlock.gates.plan import KEY_SIZE
from pginterlock.gates.spread import summarize
from pginterlock.gates.staging import hiding_staged
from pginterlock.gates.text_digests import former_digests, text_digest
from pginterlock.radius.evidence import Step
from pginterlock.sql.facts import Effect, Facts, SqlError
from pginterlock.sql.off_loop import INLINE_CHARACTERS, off_loop
from pginterlock.sql.parser import LARGE_TEXT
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


def masked(calls: Sequence[Call]) -> list[tuple[str, list[str | None]]]:
    """The text and the values of each of a transaction's calls, as the record may keep them."""
    return [call.masked() for call in (hiding_staged(calls) if len(calls) > 1 else calls)]


def slow_to_mask(calls: Sequence[Call]) -> bool:
    """Whether `masked` may parse more than the event loop should."""
    parsed = {call.text for call in calls if call.plan.near_secrets or call.plan.facts.effect is not Effect.WRITE}
    return sum(map(len, parsed)) > INLINE_CHARACTERS


class Transcript:
    # The text of the latest plain reads. They bind nothing, unless no other statement explains a change.
    reads: tuple[str, ...] = ()
    masked_ahead: Sequence[tuple[str, list[str | None]]] = ()  # the calls that it had at `mask_ahead`
    # These are made with the first call that is omitted.
    _rest: dict[Facts | None, Step]
    _undigested: list[Call]  # most transactions never need a digest, so calls wait here until there are too many
    _rest_digest = b""
    _rest_sensitive = False
    _undigested_size = 0

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.omitted = 0
        self.size = 0  # of text and values, in bytes, up to the first call that is omitted

    def read(self, text: str) -> None:
        self.reads = (*self.reads[1 - _KEPT_READS :], text)

    def __len__(self) -> int:
        return len(self.calls) + self.omitted

    def rolled_back(self, call: Call, to: int) -> None:
        """Without the savepoint's name, which an ORM makes up afresh each time."""
        if len(self) > to:
            self.add(Call(call.plan, f"ROLLBACK TO SAVEPOINT s /* undoes the {len(self) - to:,} before it */"))

    def add(self, call: Call) -> None:
        calls, before = self.calls, len(self.calls)
        for one in () if self.omitted else call.each():
            self.size += one.size
            if len(calls) >= KEPT_STATEMENTS or (self.size > KEPT_BYTES and calls):
                break
            calls.append(one)
        if len(calls) - before < call.times:
            self._omit(call.after(len(calls) - before))

    def _omit(self, call: Call) -> None:
        if not self.omitted:
            self._rest, self._undigested = {}, []
        self.omitted += call.times
        self._rest_sensitive |= call.plan.subject.touches_sensitive
        self._undigested.append(call)
        self._undigested_size += call.size
        if self._undigested_size > KEPT_BYTES or len(self._undigested) > KEPT_STATEMENTS:
            self._digest_rest()
        facts = call.plan.facts
        kind = facts if facts in self._rest or len(self._rest) < KINDS else None
        if step := self._rest.get(kind):
            self._rest[kind] = _one_more(step, call)
        else:
            step = _step(call) if kind else Step("/* statements of further kinds */", rows=call.rows)
            self._rest[kind] = replace(step, count=call.times)

    def _digest_rest(self) -> bytes:
        calls = self._undigested if self.omitted else ()
        self._rest_digest = text_digest((one for call in calls for one in call.each()), self._rest_digest)
        self._undigested, self._undigested_size = [], 0
        return self._rest_digest

    async def mask_ahead(self) -> None:
        """So that the record's entry can then be made at once."""
        if slow_to_mask(self.calls):
            self.masked_ahead = await off_loop(self.size, masked, self.calls.copy())

    def touched_sensitive(self) -> bool:
        return self._rest_sensitive or any(call.plan.subject.touches_sensitive for call in self.calls)

    def digests(self) -> tuple[Digests, Digests]:
        """Today's, and the first release's. Calls that were omitted are bound by their text."""
        if all(map(is_aside, self.calls)):
            return (Digests(digest(read.encode() for read in self._read_statements())),) * 2
        found, former = digests(self.calls, self._digest_rest()), former_digests(self.calls, self._digest_rest())
        return found, former

    def steps(self, held: Sequence[Call] = ()) -> list[Step]:
        """Grouped by shape, in the order in which each shape first ran. `held` would run next."""
        if not self.calls:
            return [Step(read) for read in self._read_statements()]
        calls = hiding_staged([*self.calls, *held])[: len(self.calls)]
        steps = [_step_for([calls[place] for place in places]) for places in _by_shape(calls)]
        for step in self._rest.values() if self.omitted else ():
            sql = f"/* the first of {step.count:,} more; the others were not kept, and may differ */ {step.sql}"
            left_out = f"these came after the {len(self.calls):,} statements that were kept: only the first is known"
            steps.append(replace(step, sql=sql, left_out=left_out) if step.count > 1 else step)
        return steps

    def _read_statements(self) -> list[str]:
        """A known read is kept as it was sent and any other as it was parsed. A ticket must not tell them apart."""
        statements: list[str] = []
        for text in self.reads:
            with suppress(SqlError):
                statements += [one.text for one in analyze(text)] if len(text) <= KEY_SIZE else [text]
        return statements


def steps_ahead(foreseen: Sequence[Foreseen]) -> list[Step]:
    """The same for a job, with what was found out about each step."""
    calls, steps = hiding_staged([each.call for each in foreseen]), []
    for places in _by_shape(calls):
        found = [foreseen[place] for place in places]
        rules = {
            match.rule: None for each in found if each.decision.verdict.stops for match in each.decision.verdict.matches
        }
        own = [count for each in found for count in each.decision.counts if count.via is None]
        counted = len(own) == len(found) and all(count.basis == "counted" for count in own)
        step = _step_for([calls[place] for place in places])
        rows, note = sum(c.rows or 0 for c in own) if counted else None, next((e.note for e in found if e.note), None)
        steps.append(replace(step, rows=rows, ahead=True, rules=list(rules), note=note))
    return steps


def _by_shape(calls: Sequence[Call]) -> list[list[int]]:
    """The places of the calls in each step. Every statement of a short transaction is shown as it was sent.

    So is all DDL and code, since the body of a block or a function is a constant, which a shape leaves out.
    """
    shapes, groups = lru_cache(maxsize=None)(shape_of), dict[object, list[int]]()
    for place, call in enumerate(calls):
        whole = call.plan.facts.effect in (Effect.SCHEMA, Effect.CODE) and call.plan.facts.kind != "call"
        key = place if len(calls) <= 20 or len(call.text) > LARGE_TEXT else call.text if whole else shapes(call.text)
        groups.setdefault(key, []).append(place)
    return list(groups.values())


def _step_for(calls: Sequence[Call]) -> Step:
    return summarize(calls) if len(calls) > 1 else _step(calls[0])


def _step(call: Call) -> Step:
    text, values = call.masked()
    return Step(text, rows=call.rows, values=values)


def _one_more(step: Step, call: Call) -> Step:
    rows = None if step.rows is None or call.rows is None else step.rows + call.rows
    return replace(step, count=step.count + call.times, rows=rows)


def script(steps: Sequence[Step]) -> str:
    """The whole transaction as one text."""
    lines = []
    for step in steps:
        end = "\n;" if "--" in step.sql.rpartition("\n")[2] else ";"
        lines.append(step.sql + end)
    return "\n".join(lines)
