"""A set of rules, ready to judge at each gate."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache

from pginterlock.policy.cel import EvaluationError
from pginterlock.policy.clauses import CACHE_SIZE, Clause, judge_by
from pginterlock.policy.describe import describe
from pginterlock.policy.fields import UNKNOWN_ROWS, Gate
from pginterlock.policy.measure import Measure
from pginterlock.policy.patterns import Pattern, split_name
from pginterlock.policy.rule import Rule
from pginterlock.policy.sensitive import Sensitive, Sensitivity
from pginterlock.policy.subject import Change, Subject
from pginterlock.policy.tables import NO_GUESS, Guess
from pginterlock.policy.thresholds import Thresholds
from pginterlock.policy.verdict import Verdict
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import Name, Statement

_NO_CATALOG = Catalog()


class Policy:
    def __init__(
        self,
        rules: Sequence[Rule],
        sensitive: Sequence[Sensitive] = (),
        bookkeeping: Sequence[Pattern] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.declared = tuple(rules)  # with those that are switched off or have nothing to guard
        self.sensitive = tuple(sensitive)
        self.bookkeeping = tuple(bookkeeping)
        self.rules = _in_force(self.declared, bool(sensitive))
        self.expires: float | None = None  # when the next exception lapses; it moves on at the first judgement after
        self._clock = clock
        self._sensitivity = Sensitivity(self.sensitive)
        self._bookkeeps = lru_cache(CACHE_SIZE)(lambda table: any(one.matches(table) for one in self.bookkeeping))
        conditions = [condition for rule in self.rules for condition in rule.conditions]
        conditions += [one.when for rule in self.rules for one in rule.exceptions if one.when]
        self._used = {part for one in conditions for name in one.fields for part in (name, name.partition(".")[0])}
        self.budget = Thresholds(one.budget_thresholds for one in conditions)
        self._arrange()

    def describe(self, statement: Statement, catalog: Catalog | None, guess: Guess = NO_GUESS) -> Subject:
        return describe(statement, catalog or _NO_CATALOG, guess, self._sensitivity, self._bookkeeps)

    def judge_text(self, agent: str, database: str, subject: Subject) -> Verdict:
        self._lapse()
        return self._text({**subject.values, "agent": agent, "database": database})

    def judge_estimate(
        self,
        agent: str,
        database: str,
        subject: Subject,
        *,
        rows: int | None,
        cost: float | None,
        widened: bool = False,
        kind: str | None = None,
        tables: tuple[str, ...] | None = None,
    ) -> Verdict:
        """A condition that names `rows` or `cost` does not run where that is None."""
        self._lapse()
        values = {**subject.values, "agent": agent, "database": database, "cost": cost, "retry.widened": widened}
        values["rows"] = rows and min(rows, UNKNOWN_ROWS)
        if kind is not None:
            values["stmt.kind"] = kind
        if tables is not None:
            known = {spellings[0]: spellings for spellings in subject.reached}
            values["stmt.tables"] = tuple(known.get(table, (table,)) for table in tables)
        return self._estimate(values)

    def judge_measure(
        self, agent: str, database: str, changes: Sequence[Change], *, budget: int, widened: bool = False
    ) -> Verdict:
        """`changes` are those that no approval covers, and `budget` includes them."""
        self._lapse()
        judge = self._remembered_changes if len(changes) <= 16 else self._judge_changes
        return judge(agent, database, tuple(changes), self.budget.lowest_like(min(budget, UNKNOWN_ROWS)), widened)

    def _judge_changes(
        self, agent: str, database: str, changes: Sequence[Change], budget: int, widened: bool
    ) -> Verdict:
        context = {"agent": agent, "database": database, "retry.widened": widened}
        return self._measure.judge({**context, "budget.rows": budget}, changes)

    def uses(self, field: str) -> bool:
        """Whether a rule in force names this field, or any in this group: "rows", "cost", "budget", "retry", "txn"."""
        return field in self._used

    def wants_cost(self, agent: str, database: str, subject: Subject) -> bool:
        """Whether some cost could make a rule match the statement, so that a plan is worth asking for."""
        return "cost" in self._used and self._wants_cost(agent, database, subject)

    def is_bookkeeping(self, table: Name) -> bool:
        return self._bookkeeps(table)

    def is_sensitive(self, table: Name, column: str | None = None) -> bool:
        """By name alone, whether to hold or to mask. With no column: whether all of the table is."""
        return self._sensitivity.covers(table, column)

    def sensitive_columns(self, catalog: Catalog | None) -> frozenset[str] | None:
        """The column names whose values must not be shown from a statement with this catalog. None: all."""
        return self._sensitivity.columns(catalog) if self.sensitive else frozenset()

    def _lapse(self) -> None:
        if self.expires is not None and self._clock() >= self.expires:
            self._arrange()

    def _arrange(self) -> None:
        now = self._clock()
        clauses: dict[Gate, list[Clause]] = {"text": [], "estimate": [], "measure": []}
        ends: list[float] = []
        for rule in self.rules:
            live = tuple(one for one in rule.exceptions if one.until is None or one.until > now)
            ends += [one.until for one in live if one.until is not None]
            for condition in rule.conditions:
                for gate in rule.gates_of(condition):
                    clauses[gate].append(Clause(rule, condition, live))
        self._text = judge_by(clauses["text"])
        self._estimate = judge_by(clauses["estimate"])
        is_sensitive = lru_cache(CACHE_SIZE)(lambda table: self.is_sensitive(split_name(table)))
        self._measure = Measure(clauses["measure"], is_sensitive)
        self._remembered_changes = lru_cache(CACHE_SIZE)(self._judge_changes)
        self._costly = [clause for clause in clauses["estimate"] if "cost" in clause.fields]
        self._wants_cost = lru_cache(CACHE_SIZE)(self._could_match_by_cost)
        self.expires = min(ends, default=None)

    def _could_match_by_cost(self, agent: str, database: str, subject: Subject) -> bool:
        # CEL's && is false once either side is, so a condition that is false without the cost is false at any cost.
        values = {**subject.values, "agent": agent, "database": database}
        if subject.operations:
            # A write is judged once for each table and operation, cascades included.
            del values["stmt.kind"], values["stmt.tables"]
        try:
            return any(clause.condition.matches(values) for clause in self._costly)
        except EvaluationError:
            return True


def _in_force(rules: Sequence[Rule], any_sensitive: bool) -> tuple[Rule, ...]:
    """The base pack's two rules stand down where they have nothing to guard, so that `rules: []` holds nothing."""
    enabled = [rule for rule in rules if rule.enabled]
    if not any_sensitive:
        only_sensitive = {"stmt.sensitive", "txn.sensitive"}
        enabled = [
            rule
            for rule in enabled
            if rule.id != "sensitive" or not all(one.fields and one.fields <= only_sensitive for one in rule.conditions)
        ]
    if not any("measure" in rule.gates for rule in enabled if rule.id != "unknown-rows"):
        enabled = [rule for rule in enabled if rule.id != "unknown-rows"]
    return tuple(enabled)
