"""The conditions that run at one gate, cached so that a repeated judgement is a dictionary look-up."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from pginterlock.bounded import Bounded
from pginterlock.policy.condition import Condition
from pginterlock.policy.fields import Values
from pginterlock.policy.rule import Exemption, Rule, tables_at_issue
from pginterlock.policy.verdict import ALLOW, Match, Verdict

CACHE_SIZE = 4096


class Clause(NamedTuple):
    """One condition of a rule, with the exceptions that are in force."""

    rule: Rule
    condition: Condition
    exceptions: tuple[Exemption, ...] = ()

    @property
    def fields(self) -> frozenset[str]:
        tables = tables_at_issue(self.condition)
        return self.condition.fields.union(*(exception.fields(tables) for exception in self.exceptions))

    def judge(self, values: Values) -> Match | None:
        if any(values[name] is None for name in self.condition.fields):
            return None
        match = self.rule.judge(self.condition, values)
        if match and any(exception.applies(values, tables_at_issue(self.condition)) for exception in self.exceptions):
            return None
        return match


class _Cached:
    """A verdict, remembered by the values of just the fields that it depends on."""

    def __init__(self, fields: Iterable[str], decide: Callable[[Values], Verdict]) -> None:
        names = sorted(fields)
        self._key: Callable[[Values], Hashable] = itemgetter(*names) if names else lambda _: None
        self._decide = decide
        self._verdicts: Bounded[Hashable, Verdict] = Bounded(CACHE_SIZE)

    def __call__(self, values: Values) -> Verdict:
        key = self._key(values)
        verdict = self._verdicts.get(key)
        if verdict is None:
            verdict = self._verdicts.put(key, self._decide(values))
        return verdict


def judge_by(clauses: Sequence[Clause]) -> Callable[[Values], Verdict]:
    """Clauses that read the same fields share a cache, so a new value costs only the rules that read it."""
    groups: dict[frozenset[str], list[Clause]] = {}
    for clause in clauses:
        groups.setdefault(clause.fields, []).append(clause)
    order = {clause.rule.id: index for index, clause in enumerate(clauses)}

    def evaluating(group: list[Clause]) -> Callable[[Values], Verdict]:
        return lambda values: Verdict.of(*filter(None, [clause.judge(values) for clause in group]))

    parts = [_Cached(fields, evaluating(group)) for fields, group in groups.items()]

    def combine(values: Values) -> Verdict:
        matches = [match for part in parts for match in part(values).matches]
        return Verdict.of(*sorted(matches, key=lambda match: order[match.rule])) if matches else ALLOW

    return _Cached(frozenset().union(*groups), combine)
