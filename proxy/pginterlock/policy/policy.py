"""A set of rules, ready to judge at each gate."""

import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from pginterlock.policy.cel import EvaluationError
from pginterlock.policy.clauses import CACHE_SIZE, Clause, judge_by
from pginterlock.policy.describe import describe
from pginterlock.policy.effects import protection_lost, subject_of
from pginterlock.policy.fields import IN_WORKSPACE, SIZES, UNKNOWN_ROWS, Gate, Values
from pginterlock.policy.measure import Measure, values_with
from pginterlock.policy.patterns import Pattern, split_name
from pginterlock.policy.rule import Rule
from pginterlock.policy.sensitive import Sensitive, Sensitivity
from pginterlock.policy.side_effects import with_side_effects
from pginterlock.policy.subject import Change, Place, Spend, Subject
from pginterlock.policy.tables import NO_GUESS, Guess
from pginterlock.policy.thresholds import Thresholds
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.policy.workspace import Workspace, places_of
from pginterlock.schema_effect import SchemaEffect
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import Name, Statement

_NO_CATALOG = Catalog()
_ABOUT_SECRETS = frozenset({"stmt.sensitive", "txn.sensitive"})


class Policy:
    def __init__(
        self,
        rules: Sequence[Rule],
        sensitive: Sequence[Sensitive] = (),
        bookkeeping: Sequence[Pattern] = (),
        clock: Callable[[], float] = time.time,
        workspaces: Sequence[Workspace] = (),
        server: str = "",
    ) -> None:
        self.server = server  # the name of the one that it judges for
        self.declared = tuple(rules)  # with those that are switched off or have nothing to guard
        self.sensitive = tuple(sensitive)
        self.bookkeeping = tuple(bookkeeping)
        self.workspaces = tuple(workspaces)
        self.rules = _in_force(self.declared, bool(sensitive))
        self.expires: float | None = None  # when the next exception lapses; it moves on at the first judgement after
        self._clock = clock
        self._sensitivity = Sensitivity(self.sensitive)
        self._bookkeeps = lru_cache(CACHE_SIZE)(lambda table: any(one.matches(table) for one in self.bookkeeping))
        conditions = [condition for rule in self.rules for condition in rule.conditions]
        conditions += [one.when for rule in self.rules for one in rule.exceptions if one.when]
        self._used = {part for one in conditions for name in one.fields for part in (name, name.partition(".")[0])}
        # In the order of `Spend`.
        self.budget = [Thresholds(one.budget_thresholds[index] for one in conditions) for index in (0, 1)]
        self._arrange()

    def on(self, server: str) -> "Policy":
        """The same rules, as that server's proxy has them."""
        if server == self.server:
            return self
        return Policy(self.declared, self.sensitive, self.bookkeeping, self._clock, self.workspaces, server)

    def _names(self, agent: str, database: str) -> dict[str, Hashable]:
        return {"agent": agent, "server": self.server, "database": database}

    def describe(self, statement: Statement, catalog: Catalog | None, guess: Guess = NO_GUESS) -> Subject:
        subject = describe(statement, catalog or _NO_CATALOG, guess, self._sensitivity, self._bookkeeps)
        subject = replace(subject, places=places_of(statement.facts, catalog, guess))
        return with_side_effects(subject, statement, catalog or _NO_CATALOG)

    def workspaces_of(self, agent: str) -> list[Workspace]:
        return [workspace for workspace in self.workspaces if workspace.is_for(agent)]

    def in_workspace(self, agent: str, database: str, subject: Subject) -> bool:
        """Whether it changes something, and all of that is in the agent's own places."""
        if not self.workspaces or subject.side_effects == ():
            return False
        sequences = (Place("schema", split_name(name).schema or "") for name, *_ in subject.side_effects or ())
        places, own = (*subject.places, *sequences), self.workspaces_of(agent)
        return bool(places) and all(any(each.has(place, database) for each in own) for place in places)

    def spend(self, agent: str, database: str, changes: Sequence[Change]) -> Spend:
        """What these changes cost the agent's budgets."""
        self._lapse()
        return self._measure.spend(self._names(agent, database), changes)

    def _values(self, agent: str, database: str, subject: Subject) -> dict[str, Hashable]:
        inside = self.in_workspace(agent, database, subject)
        return {**subject.values, "agent": agent, "server": self.server, "database": database, IN_WORKSPACE: inside}

    def judge_text(self, agent: str, database: str, subject: Subject) -> Verdict:
        self._lapse()
        return self._text(self._values(agent, database, subject))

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
        table_rows: int | None = None,
        share: float | None = None,
        children: tuple[str, ...] = (),
    ) -> Verdict:
        """A condition that names `rows`, `cost`, `table_rows` or `share` does not run where that is None."""
        self._lapse()
        values = {**self._values(agent, database, subject), "cost": cost, "retry.widened": widened}
        values.update(rows=rows and min(rows, UNKNOWN_ROWS), table_rows=table_rows, share=share)
        if kind is not None:
            values["stmt.kind"] = kind
        if tables is not None:
            known = {spellings[0]: spellings for spellings in subject.reached}
            values["stmt.tables"] = tuple((*known.get(table, (table,)), *children) for table in tables)
        return self._estimate(values)

    def judge_effect(self, agent: str, database: str, effect: SchemaEffect) -> Verdict:
        """By the rules that would judge a statement with just this effect, before it ran."""
        subject = subject_of(effect, self.is_sensitive)
        unknown = effect.rows is None and effect.action in ("scan", "rewrite") and effect.object != "index"
        size = UNKNOWN_ROWS if unknown else effect.rows
        sized = self.judge_estimate(agent, database, subject, rows=None, cost=None, table_rows=size)
        return sized if subject.scans else self.judge_text(agent, database, subject) | sized

    def judge_measure(
        self,
        agent: str,
        database: str,
        changes: Sequence[Change],
        *,
        budget: int,
        inserted: int = 0,
        widened: bool = False,
    ) -> Verdict:
        """`changes` are those that no approval covers. The budget's two totals include them."""
        self._lapse()
        judge = self._remembered_changes if len(changes) <= 16 else self._judge_changes
        budget = self.budget[0].lowest_like(min(budget, UNKNOWN_ROWS))
        inserted = self.budget[1].lowest_like(min(inserted, UNKNOWN_ROWS))
        return judge(agent, database, tuple(changes), budget, inserted, widened)

    def _judge_changes(
        self, agent: str, database: str, changes: Sequence[Change], budget: int, inserted: int, widened: bool
    ) -> Verdict:
        context = {**self._names(agent, database), "retry.widened": widened}
        return self._measure.judge({**context, "budget.rows": budget, "budget.inserted": inserted}, changes)

    def uses(self, field: str) -> bool:
        """Whether a rule in force names this field, or any in this group: "rows", "cost", "budget", "retry", "txn"."""
        return field in self._used

    def turn_on(self, ids: Iterable[str], field: str) -> bool:
        """Whether any of these rules names this field."""
        wanted = set(ids)
        return any(field in one.fields for rule in self.rules if rule.id in wanted for one in rule.conditions)

    def wants_cost(self, agent: str, database: str, subject: Subject) -> bool:
        """Whether some cost could make a rule match the statement, so that a plan is worth asking for."""
        return "cost" in self._used and self._wants_cost(agent, database, subject)

    def wants_size(self, agent: str, database: str, change: Change, *, measured: bool = False) -> bool:
        """Whether some `table_rows` or `share` could make a rule match the change. Unknown rows are any number.

        `measured`: it has been made, so the rules that only Estimate asks are left out.
        """
        return bool(self._sized) and self._wants_size(agent, database, change, measured)

    def wants_size_first(self, agent: str, database: str, subject: Subject, change: Change) -> bool:
        """The same, for the rules that Measure will not ask."""
        values = values_with({**subject.values, **self._names(agent, database), "stmt.scans": False}, change)
        return _could_match(self._sized_first, values)

    def is_bookkeeping(self, table: Name) -> bool:
        return self._bookkeeps(table)

    def is_laxer(self, table: Name, than: Name) -> bool:
        """Whether something in the policy lets the one off, and not the other."""
        excepted = (pattern for rule in self.rules for one in rule.exceptions for pattern in one.tables)
        own = (each.has_schema for each in self.workspaces)
        return any(has(table.schema or "") and not has(than.schema or "") for has in own) or any(
            one.matches(table) and not one.matches(than) for one in (*self.bookkeeping, *excepted)
        )

    def is_sensitive(self, table: Name, column: str | None = None) -> bool:
        """By name alone, whether to hold or to mask. With no column: whether all of the table is."""
        return self._sensitivity.covers(table, column)

    def protection_lost(self, effect: SchemaEffect) -> list[str]:
        return protection_lost(effect, self._sensitivity.patterns)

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
        places = tuple(exemption for workspace in self.workspaces for exemption in workspace.exemptions)
        for rule in self.rules:
            live = tuple(one for one in rule.exceptions if one.until is None or one.until > now)
            ends += [one.until for one in live if one.until is not None]
            for condition in rule.conditions:
                yields = rule.action is Action.HOLD and not condition.fields & _ABOUT_SECRETS
                for gate in rule.gates_of(condition):
                    clauses[gate].append(Clause(rule, condition, live + places * yields))
        self._text = judge_by(clauses["text"])
        self._estimate = judge_by(clauses["estimate"])
        is_sensitive = lru_cache(CACHE_SIZE)(lambda table: self.is_sensitive(split_name(table)))
        self._measure = Measure(clauses["measure"], is_sensitive)
        self._remembered_changes = lru_cache(CACHE_SIZE)(self._judge_changes)
        self._costly = [clause for clause in clauses["estimate"] if "cost" in clause.fields]
        self._wants_cost = lru_cache(CACHE_SIZE)(self._could_match_by_cost)
        self._sized = [clause for clause in (*clauses["estimate"], *clauses["measure"]) if clause.fields & SIZES]
        self._sized_at_measure = [clause for clause in clauses["measure"] if clause.fields & SIZES]
        self._sized_first = [clause for clause in self._sized if clause not in self._sized_at_measure]
        self._wants_size = lru_cache(CACHE_SIZE)(self._could_match_by_size)
        self.expires = min(ends, default=None)

    def _could_match_by_cost(self, agent: str, database: str, subject: Subject) -> bool:
        values = {**subject.values, **self._names(agent, database)}
        if subject.operations:
            # A write is judged once for each table and operation, cascades included.
            del values["stmt.kind"], values["stmt.tables"]
        return _could_match(self._costly, values)

    def _could_match_by_size(self, agent: str, database: str, change: Change, measured: bool) -> bool:
        clauses = self._sized_at_measure if measured else self._sized
        values = values_with({**self._names(agent, database), "stmt.scans": False}, change)
        return _could_match(clauses, {**values, "rows": change.rows})


def _could_match(clauses: Sequence[Clause], values: Values) -> bool:
    """CEL's && is false once either side is, so a condition that is false without a field is false with any value."""
    try:
        return any(clause.condition.matches(values) for clause in clauses)
    except EvaluationError:
        return True


def _in_force(rules: Sequence[Rule], any_sensitive: bool) -> tuple[Rule, ...]:
    """The base pack's two rules stand down where they have nothing to guard, so that `rules: []` holds nothing."""
    enabled = [rule for rule in rules if rule.enabled]
    if not any_sensitive:
        enabled = [
            rule
            for rule in enabled
            if rule.id != "sensitive" or not all(one.fields and one.fields <= _ABOUT_SECRETS for one in rule.conditions)
        ]
    if not any("measure" in rule.gates for rule in enabled if rule.id != "unknown-rows"):
        enabled = [rule for rule in enabled if rule.id != "unknown-rows"]
    return tuple(enabled)
