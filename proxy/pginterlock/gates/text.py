"""The text gate: resolve a statement's names as its backend would, ask the rules, and make its Plan."""

import time
from collections.abc import Sequence
from dataclasses import replace

from pginterlock.gates.caches import Scope, ScopeCache
from pginterlock.gates.decision import PASSED, Decision
from pginterlock.gates.harmless import Harmless
from pginterlock.gates.needs import Needs, called, escapes_read_only, is_opaque, needs_of
from pginterlock.gates.plan import KEY_SIZE, NEVER, ONLY_ADDS, Plan, PlanCache, Tag, is_upsert
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.gates.transaction import Transaction
from pginterlock.holds.retry_store import Filter
from pginterlock.policy.fields import HARMS, SIZES
from pginterlock.policy.policy import Policy
from pginterlock.policy.script import judge_changes, judge_statement
from pginterlock.policy.subject import Change as RowChange
from pginterlock.policy.subject import Subject
from pginterlock.policy.tables import NO_GUESS, Guess
from pginterlock.policy.verdict import Action
from pginterlock.radius.alter import resolve_harms
from pginterlock.radius.backend import Queries
from pginterlock.radius.cascade import Change, consequences, reported_name
from pginterlock.radius.catalog import look_up
from pginterlock.radius.effects.predict import predictable
from pginterlock.radius.estimate import bounded
from pginterlock.radius.measure import OPERATIONS, Key, Leaf
from pginterlock.radius.proof import accesses_of
from pginterlock.sql.catalog import Catalog, Relation
from pginterlock.sql.facts import Effect, Facts, Name, Statement
from pginterlock.sql.off_loop import off_loop
from pginterlock.sql.parser import LARGE_TEXT

HOLDS_SETTING = "interlock.holds"
TICKETS_SETTING = "interlock.tickets"
CHANGES_SETTING = "interlock.changes"
_OWN_ANSWERS = (
    "transaction_read_only",
    "default_transaction_read_only",
    HOLDS_SETTING,
    TICKETS_SETTING,
    CHANGES_SETTING,
)  # to SHOW

_SCOPE = "SELECT CURRENT_USER, pg_catalog.current_schemas(false), pg_catalog.pg_my_temp_schema()"
_EXISTS = """
SELECT pg_catalog.to_regclass(pg_catalog.concat_ws('.', pg_catalog.quote_ident($1), pg_catalog.quote_ident($2)))
    IS NOT NULL
"""
_NO_CATALOG = Catalog()
_DDL = (Effect.SCHEMA, Effect.MAINTENANCE)


class TextGate:
    """One session's. `plans` becomes another cache whenever the session's names may have changed their meaning."""

    def __init__(self, rulebook: Rulebook, principal: Principal, queries: Queries) -> None:
        self.plans = PlanCache()
        self.last_scope: Scope | None = None
        self._rulebook = rulebook
        self._caches = rulebook.caches
        self._principal = principal
        self._queries = queries
        self._harmless = Harmless(rulebook, principal, queries)
        self._nameless = self._caches.of(principal)  # for statements that name nothing
        self._scope: Scope | None = None
        self._cache: ScopeCache | None = None

    def forget_scope(self) -> None:
        self._scope = self._cache = None
        self.plans = PlanCache()

    async def scope(self) -> Scope:
        if self._scope is None:
            ((role, path, temporary),) = await self._queries.ask(_SCOPE)
            self._scope = self.last_scope = Scope(role or "", path or "", self._queries.codec, temporary != "0")
        return self._scope

    async def _scope_cache(self, transaction: Transaction | None) -> ScopeCache:
        if self._cache is None:
            scope = await self.scope()
            private = scope.temporary or (transaction and transaction.own_catalog)
            self._cache = self._caches.of(None if private else (self._principal, scope))
            self.plans = self._cache.plans
        return self._cache

    async def plan(self, statement: Statement, transaction: Transaction | None, guess: Guess = NO_GUESS) -> Plan:
        """`guess` is for a script that is not run: the database does not have the temporary tables that it makes."""
        facts = statement.facts
        # A look-up takes a snapshot, so none is made for what Postgres runs without one: SET, SHOW, LOCK, BEGIN.
        resolves = facts.kind != "lock" and bool(
            facts.tables or facts.functions or facts.kind == "select" or facts.effect in (Effect.SCHEMA, Effect.CODE)
        )
        cache = await self._scope_cache(transaction) if resolves else self._nameless
        if plan := cache.plans.find(statement):
            return plan

        started, generation = time.perf_counter(), self._caches.generation
        catalog, error, missing = None, None, []
        if resolves:
            tables = tuple(name for name in facts.tables if name.schema or name.name not in guess.temporary)
            catalog = await self._catalog(facts, tables, transaction)
            cache = await self._scope_cache(transaction)
            missing = [table for table in tables if table not in catalog.named]
            if transaction and transaction.own_catalog:
                error = await self._newer_than_snapshot(missing)
                catalog = await self._harmless.new_as_temporary(facts, catalog)
            if facts.alterations:
                timeout = self._rulebook.settings.probe_timeout
                facts = await resolve_harms(self._queries, facts, catalog, timeout=timeout)
                facts = await self._harmless.spare(replace(statement, facts=facts), catalog, transaction)
        resolved = replace(statement, facts=facts)
        subject = await off_loop(len(statement.text), self._subject, resolved, catalog, guess)
        sided = subject.side_effects is not None  # then the verdict turns on its literals
        if catalog and sided and len(statement.text) <= LARGE_TEXT:
            subject = await self._harmless.with_sequences(subject, resolved, catalog, transaction)
        # Someone may create a missing table at any moment.
        lasts = not (missing or sided) and len(statement.text) <= KEY_SIZE and facts.effect not in _DDL
        keep = lasts and self._caches.may_keep(generation, self._rulebook.policy.expires)
        plan = self.assess(resolved, catalog, guess, error, generation if keep else NEVER, subject)
        if keep:
            cache.plans.add(statement, plan)
        self._rulebook.meter.gate_seconds("text", time.perf_counter() - started)
        return plan

    def remember(self, raw: bytes, plans: Sequence[Plan]) -> None:
        """Let `plans.recall` find these without a parse, if they are sure to fit all that it would take for `raw`."""
        generation = self._caches.generation
        if (
            self._cache
            and len(raw) <= KEY_SIZE
            and all(p.generation == generation and p.fits_any_literals for p in plans)
        ):
            self.plans.remember(raw, tuple(plans))

    async def _catalog(self, facts: Facts, tables: tuple[Name, ...], transaction: Transaction | None) -> Catalog:
        names = (tables, facts.functions)
        if not any(names):
            return _NO_CATALOG
        cache = await self._scope_cache(transaction)
        if facts.effect is not Effect.SCHEMA and (known := cache.catalogs.get(names)):
            return known
        if transaction and transaction.own_catalog is None:
            # A snapshot that lasts for the whole transaction may show an older catalog than other sessions see.
            transaction.set_own_catalog(await self._queries.ask("SHOW transaction_isolation") != [("read committed",)])
            if transaction.own_catalog:
                self.forget_scope()
                cache = await self._scope_cache(transaction)
        generation = self._caches.generation
        catalog = await look_up(self._queries, *names)
        found = all(table in catalog.named for table in tables)
        if found and self._caches.may_keep(generation, self._rulebook.policy.expires):
            cache.catalogs.put(names, catalog)
        return catalog

    async def _newer_than_snapshot(self, missing: list[Name]) -> Refusal | None:
        """The backend would find such a view, though the transaction's snapshot hides what it reads."""
        for name in missing if self._rulebook.policy.sensitive else ():
            if await self._queries.ask(_EXISTS, name.schema, name.name) == [("t",)]:
                reason = f"{name} is newer than this transaction's snapshot, so it cannot be checked"
                return Refusal("40001", reason, "Send the same transaction again.")
        return None

    def _subject(self, statement: Statement, catalog: Catalog | None, guess: Guess) -> Subject:
        # Tracing columns parses again. Without its text, a large statement is taken to use all of them.
        shown = statement if len(statement.text) <= LARGE_TEXT else replace(statement, text="")
        subject = self._rulebook.policy.describe(shown, catalog, guess)
        # With a database, all that CASCADE reaches is judged by itself, so an exception may cover what is named.
        return replace(subject, cascades=False) if catalog and subject.cascades else subject

    def assess(
        self,
        statement: Statement,
        found: Catalog | None = None,
        guess: Guess = NO_GUESS,
        error: Refusal | None = None,
        generation: int = NEVER,
        subject: Subject | None = None,
    ) -> Plan:
        """The part of `plan` that asks the backend nothing. With no catalog, it judges the text alone."""
        policy, facts, catalog = self._rulebook.policy, statement.facts, found or _NO_CATALOG
        subject = subject or self._subject(statement, found, guess)
        about = (self._principal.agent, self._principal.database, subject)
        verdict = judge_statement(policy, *about)
        needs = needs_of(facts, catalog, policy)
        opaque = is_opaque(facts, catalog) or (not facts.settings and "set_config" in called(facts, catalog))
        runs_code = opaque or (bool(facts.writes) and any(r.runs_code for r in catalog.relations.values()))
        plain_ddl = _does_only_what_it_says(facts, held=verdict.stops, opaque=opaque, runs_code=runs_code)
        # Text has not judged what a workspace lets it pass, or what it took for the agent's own.
        plain_ddl = plain_ddl and not policy.in_workspace(*about)
        may_predict = predictable(facts) and not subject.temporary
        changes_session = bool(opaque or facts.settings or facts.prepared) or facts.effect in (*_DDL, Effect.SESSION)

        wants_cost = facts.plannable and policy.wants_cost(*about)
        bounds = bounded(facts, catalog) if facts.effect is Effect.WRITE else None
        most = [RowChange(bound.table, bound.operation, bound.rows) for bound in bounds or ()]
        most = most[:1] if is_upsert(facts) else most
        small = bounds is not None and not judge_changes(policy, *about, most).matches
        small = small and not any(_needs_size(policy, about, change) for change in most)
        may_be_large = bool(facts.writes) and not small and any(map(policy.uses, ("rows", *SIZES)))

        special = bool(changes_session or wants_cost or subject.masks or error) or facts.shows in _OWN_ANSWERS
        # What a user's function does belongs in the transcript, and FETCH can reach a portal that is not yet judged.
        special = special or facts.kind in ("fetch", "move") or catalog.calls_user_code
        plain = facts.effect is Effect.READ and needs is Needs.NOTHING and not verdict.matches and not special
        hidden = _hidden(policy, facts, catalog)
        near_secrets = hidden != frozenset()
        relations = [catalog.named.get(write.table) for write in facts.writes]
        targets = tuple(reported_name(r) if r and not r.temporary else None for r in relations)
        leaf = None if opaque else _leaf(facts, catalog)
        only_writes = facts.effect is Effect.WRITE and not (changes_session or facts.copy_in or subject.masks)
        may_wait = plain or (only_writes and not verdict.matches)
        quiet = may_wait or (facts.effect is Effect.CONTROL and not verdict.matches)
        return Plan(
            facts=facts,
            catalog=catalog,
            scope=self._scope if found else None,
            subject=subject,
            decision=Decision(verdict, error=error) if verdict.matches or error else PASSED,
            needs=needs,
            control=facts.control if facts.control and facts.control.action != "finish_prepared" else None,
            generation=generation,
            plain=plain,
            fits_any_literals=plain
            or (quiet and not (special or near_secrets or may_be_large or _turns_on_literals(facts))),
            writes=needs is Needs.TRANSACTION or facts.effect is Effect.MAINTENANCE,
            opaque=opaque,
            runs_code=runs_code,
            judged=_judged_harms(facts, subject) if plain_ddl else None,
            predictable=may_predict,
            tag=_tag(facts, catalog),
            hidden=hidden,
            near_secrets=near_secrets,
            targets=targets,
            reports=_reports(facts, targets),
            filters=_filters(facts, relations, targets) if policy.uses("retry") else (),
            wants_cost=wants_cost,
            reports_changes=bool(leaf)
            or (not opaque and facts.effect in (Effect.READ, Effect.SESSION, Effect.CONTROL)),
            leaf=leaf,
            most_rows=bounds[0].rows if bounds else None,
            accesses=accesses_of(facts, catalog),
            may_wait=may_wait,
            estimated=verdict.action is Action.HOLD or may_be_large or wants_cost or may_predict or facts.may_scan,
            watched=plain_ddl or runs_code or facts.effect in _DDL or escapes_read_only(facts, catalog),
            changes_session=changes_session,
        )


def _needs_size(policy: Policy, about: tuple[str, str, Subject], change: RowChange) -> bool:
    """A list of keys may be most of a small table. Other bounded writes can wait for Measure, if it has the rule."""
    if change.operation != "insert" and (change.rows or 0) > 1:
        return policy.wants_size(*about[:2], change)
    return policy.wants_size_first(*about, change)


def _turns_on_literals(facts: Facts) -> bool:
    """False only if no literal could change the facts. A pinned column or a VALUES list cannot become always true."""
    if facts.effect is Effect.WRITE:
        return not all(write.pinned_columns or write.values_rows for write in facts.writes)
    return facts.control is None


def _leaf(facts: Facts, catalog: Catalog) -> Leaf | None:
    """The one ordinary table that the statement writes, and how, if its command tag counts those rows."""
    if len(facts.writes) != 1 or facts.explain_analyze or facts.kind not in (facts.writes[0].operation, "copy"):
        return None
    (write,) = facts.writes
    relation = catalog.named.get(write.table)
    if relation is None or relation.kind != "r" or relation.temporary or facts.effect is not Effect.WRITE:
        return None
    cascades = any(consequences(Change(relation, write.operation, write.set_columns), catalog))
    return None if cascades else (relation.oid, write.operation)


def _tag(facts: Facts, catalog: Catalog) -> Tag | None:
    if facts.effect is not Effect.WRITE or facts.explain_analyze or len({w.table for w in facts.writes}) != 1:
        return None
    relation, operations = catalog.named.get(facts.writes[0].table), {write.operation for write in facts.writes}
    if relation is None or relation.kind not in ("r", "p") or relation.temporary or facts.kind == "select":
        return None
    worst = next(operation for operation in ("delete", "update", "insert") if operation in operations)
    return Tag(relation.oid, reported_name(relation), worst)


def _reports(facts: Facts, targets: Sequence[str | None]) -> Key | None:
    if not (targets and targets[0]):
        return None
    operation = facts.writes[0].operation
    return (targets[0], operation) if operation in OPERATIONS and facts.kind in (operation, "copy") else None


def _judged_harms(facts: Facts, subject: Subject) -> frozenset[str]:
    """A sequence gets a new file from any ALTER, so the catalog cannot tell a restart from a harmless change."""
    harms = {*ONLY_ADDS, *subject.harms}
    if facts.effect is Effect.MAINTENANCE or {"extension", "owned"} & {*subject.objects}:
        return frozenset({*harms, *HARMS})  # Text does not know the parts of these, and has judged them whole
    if (
        any(change.object == "sequence" and not change.own for change in facts.alterations)
        or facts.kind == "truncate"
        or "rewrites" in harms
    ):
        harms.add("weakens")
    return frozenset(harms)


def _filters(facts: Facts, relations: Sequence[Relation | None], targets: Sequence[str | None]) -> tuple[Filter, ...]:
    filters = []
    for write, relation, table in zip(facts.writes, relations, targets, strict=True):
        if not (relation and table):
            continue
        if facts.kind == "insert" or write.operation not in ("update", "delete"):
            filters.append(Filter(table, None, 0, ""))
            continue
        # A column that the table lacks is a typo, or another table's. Nearly every UPDATE sets a timestamp.
        types = {column.name: column.type for column in relation.columns}
        sets = frozenset(name for name in write.set_columns if not types.get(name, "").startswith("timestamp"))
        known = write.set_columns and write.set_columns <= types.keys()
        columns = write.equality_columns.intersection(types)
        filters.append(Filter(table, columns, 0, "", (sets or write.set_columns) if known else None))
    return tuple(filters)


def _does_only_what_it_says(facts: Facts, *, held: bool, opaque: bool, runs_code: bool) -> bool:
    if facts.effect not in _DDL:
        return facts.kind == "discard"
    if facts.writes:
        return not runs_code and all(write.operation == "truncate" for write in facts.writes)
    if facts.plannable:
        return False  # CREATE TABLE AS runs a query, and what it makes needs no excuse
    # DDL may call a function, and a table that was not there a moment ago may be there now.
    return held or not (opaque or any(change.absent for change in facts.alterations))


def _hidden(policy: Policy, facts: Facts, catalog: Catalog) -> frozenset[str] | None:
    made = {change.relation for change in facts.alterations}
    resolved = all(table in catalog.named or table in made for table in facts.tables)
    hidden = policy.sensitive_columns(catalog if resolved else None)
    return None if hidden and facts.effect is Effect.CODE else hidden  # a block's body is masked whole or not at all
