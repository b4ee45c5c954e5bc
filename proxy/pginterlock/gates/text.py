"""The text gate: resolve a statement's names as its backend would, and ask the rules."""

import time
from collections.abc import Hashable, Sequence
from dataclasses import replace

from pginterlock.gates.estimate import judge_counts
from pginterlock.gates.guard import Guard
from pginterlock.gates.judged import (
    HOLDS_SETTING,
    LARGE_TEXT,
    READ_ONLY_SETTINGS,
    Judged,
    Judgement,
    Needs,
    bare,
    called,
    is_opaque,
    needs_of,
)
from pginterlock.gates.memory import ENTRIES, KEY_SIZE, Known, View
from pginterlock.gates.port import Port, Scope
from pginterlock.gates.refusal import Refusal
from pginterlock.policy.policy import Policy
from pginterlock.policy.verdict import ALLOW, Action
from pginterlock.radius.alter import settle
from pginterlock.radius.catalog import look_up
from pginterlock.radius.estimate import bounded
from pginterlock.radius.schema import new_tables
from pginterlock.sql.catalog import Catalog, Relation
from pginterlock.sql.facts import Alteration, Effect, Facts, Name, Statement, Write
from pginterlock.sql.shape import DIGIT_MASK, mask_decides, text_key

_SCOPE = "SELECT CURRENT_USER, pg_catalog.current_schemas(false), pg_catalog.pg_my_temp_schema()"
_EXISTS = """
SELECT pg_catalog.to_regclass(pg_catalog.concat_ws('.', pg_catalog.quote_ident($1), pg_catalog.quote_ident($2)))
    IS NOT NULL
"""
_NO_CATALOG = Catalog()
_MASK_SIZE = 1024
_QUOTE = ord("'")


class TextGate:
    """One session's. `known` is empty whenever the session's names may have changed their meaning."""

    def __init__(self, guard: Guard, agent: str, database: str, cluster: str, port: Port) -> None:
        self._guard = guard
        self._memory = guard.memory
        self._agent = agent
        self._database = database
        self.cluster = cluster
        self._port = port
        self._nameless = self._memory.view((agent, database))
        self._view: View | None = None
        self._scope: Scope | None = None
        self._private = False
        self.last_scope: Scope | None = None
        self.codec = "ascii"
        self.snapshot_may_be_old = False  # set at BEGIN
        self.known: dict[bytes, Known] = {}
        self._masks: dict[bytes, Known] = {}

    def forget_scope(self) -> None:
        self._scope = self._view = None
        self.known, self._masks = {}, {}

    def go_private(self) -> None:
        """This transaction sees a catalog that other sessions do not."""
        self._private = True
        self.forget_scope()

    def rolled_back_to_savepoint(self) -> None:
        if self._private:
            self.forget_scope()

    def transaction_ended(self) -> None:
        self.snapshot_may_be_old = False
        if self._private:
            self._private = False
            self.forget_scope()

    @property
    def has_own_names(self) -> bool:
        """Whether the session can make one name mean another table without anyone else's doing."""
        return self._private or (self.last_scope is not None and self.last_scope.temporary)

    async def scope(self) -> Scope:
        if self._scope is None:
            ((role, search_path, temporary),) = await self._port.ask(_SCOPE)
            self._scope = self.last_scope = Scope(role or "", search_path or "", self.codec, temporary != "0")
        return self._scope

    async def _resolved_view(self) -> View:
        scope = await self.scope()
        alone = self._private or scope.temporary
        self._view = self._memory.view(None if alone else (self._agent, self.cluster, self._database, scope))
        self.known, self._masks = self._view.known, self._view.masks
        return self._view

    async def judge(self, statement: Statement) -> Judged:
        facts = statement.facts
        # A look-up takes a snapshot, so none is made for what Postgres runs without one: SET, SHOW, LOCK, BEGIN.
        resolves = facts.kind != "lock" and bool(
            facts.tables or facts.functions or facts.kind == "select" or facts.effect in (Effect.SCHEMA, Effect.CODE)
        )
        view = (self._view or await self._resolved_view()) if resolves else self._nameless
        judgement = view.judgements.get(facts) or view.judgements.get(statement.text)
        if judgement is None:
            started, generation = time.perf_counter(), self._memory.generation
            catalog = None
            if resolves:
                catalog = await self._catalog(view, facts)
                view = self._view or await self._resolved_view()
            if catalog and self._private and _may_spare_new_tables(facts):
                catalog = _as_temporary(catalog, await new_tables(self._port))
            if catalog and facts.alterations:
                facts = await settle(self._port, facts, catalog, timeout=self._guard.settings.probe_timeout)
            judgement = self.assess(replace(statement, facts=facts), catalog)
            # Near a sensitive column, the verdict turns on details of the text that the facts leave out.
            key: Hashable = statement.text if judgement.near_secrets else statement.facts
            if len(statement.text) <= KEY_SIZE and facts.effect not in (Effect.SCHEMA, Effect.MAINTENANCE):
                self._memory.keep(view.judgements, key, judgement, generation, self._guard.policy.expires)
            self._guard.meter.gate_seconds("text", time.perf_counter() - started)
        return Judged(statement, judgement)

    async def _catalog(self, view: View, facts: Facts) -> Catalog:
        names = (facts.tables, facts.functions)
        if not any(names):
            return _NO_CATALOG
        if facts.effect is not Effect.SCHEMA and (known := view.catalogs.get(names)):
            return known
        if self.snapshot_may_be_old:
            self.snapshot_may_be_old = False
            if await self._port.ask("SHOW transaction_isolation") != [("read committed",)]:
                self.go_private()
                view = await self._resolved_view()
        generation = self._memory.generation
        catalog = await look_up(self._port, *names)
        if missing := [table for table in facts.tables if table not in catalog.named]:
            self._memory.generation += 1  # someone may create it at any moment, so nothing about it is kept
            if self._private and self._guard.policy.sensitive and not self._guard.settings.observe:
                await self._refuse_if_newer_than_snapshot(missing)
        self._memory.keep(view.catalogs, names, catalog, generation, self._guard.policy.expires)
        return catalog

    async def _refuse_if_newer_than_snapshot(self, missing: list[Name]) -> None:
        """The backend would find such a view, though the transaction's snapshot hides what it reads."""
        for name in missing:
            if await self._port.ask(_EXISTS, name.schema, name.name) == [("t",)]:
                reason = f"{name} is newer than this transaction's snapshot, so it cannot be checked"
                raise Refusal("40001", reason, "Send the same transaction again.")

    def assess(self, statement: Statement, found: Catalog | None) -> Judgement:
        policy, facts, catalog = self._guard.policy, statement.facts, found or _NO_CATALOG
        # Tracing columns parses again. Without its text, a large statement is taken to use all of them.
        subject = policy.describe(
            statement if len(statement.text) <= LARGE_TEXT else replace(statement, text=""), found
        )
        verdict = policy.judge_text(self._agent, self._database, subject)
        if facts.prepared and facts.prepared.action == "prepare" and verdict.action is not Action.DENY:
            verdict = ALLOW  # it is judged when it is executed, with its values
        needs = needs_of(facts, catalog, policy)
        opaque = is_opaque(facts, catalog) or (not facts.settings and "set_config" in called(facts, catalog))
        wants_cost = facts.plannable and policy.wants_cost(self._agent, self._database, subject)
        bounds = bounded(facts, catalog) if facts.effect is Effect.WRITE else None
        special = bool(opaque or wants_cost or facts.settings or facts.prepared or subject.masks)
        # What a user's function does belongs in the transcript, and FETCH can reach a portal that is not yet judged.
        special = special or facts.kind in ("fetch", "move") or any(f.user_defined for f in catalog.functions.values())
        special = special or facts.shows in READ_ONLY_SETTINGS or facts.shows == HOLDS_SETTING
        hidden = _hidden(policy, facts, catalog)
        relations = [catalog.named.get(write.table) for write in facts.writes]
        return Judgement(
            facts=facts,
            catalog=catalog,
            subject=subject,
            verdict=verdict,
            needs=needs,
            plain=facts.effect is Effect.READ and needs is Needs.NOTHING and not verdict.matches and not special,
            opaque=opaque,
            runs_code=opaque or (bool(facts.writes) and any(r.runs_code for r in catalog.relations.values())),
            wants_cost=wants_cost,
            bounds=bounds,
            small=bounds is not None
            and not judge_counts(policy, self._agent, self._database, subject, bounds, None, ()).matches,
            hidden=hidden,
            near_secrets=hidden != frozenset(),
            targets=tuple(str(r.root or r.name) if r and not r.temporary else None for r in relations),
        )

    def remember(self, raw: bytes, judged: Sequence[Judged], generation: int) -> None:
        """Let plain reads and routine writes pass without a look from now on, whatever their literals."""
        if not self._view or len(raw) > KEY_SIZE:
            return
        (statement, judgement), *others = judged
        known: Known
        if judgement.plain:
            known = len(judged)
        elif not others and _is_routine(raw, judgement) and bare(raw.decode(self.codec)) == statement.text.strip():
            known = judgement
        else:
            return
        until = self._guard.policy.expires
        self._memory.keep(self.known, raw, known, generation, until)
        if key := text_key(raw):
            self._memory.keep(self.known, b"\0" + key, known, generation, until)

    def recall(self, raw: bytes) -> Known:
        """What `remember` has kept for this text. 0 if it must be looked at."""
        if len(raw) > KEY_SIZE:
            return 0
        mask = raw.translate(DIGIT_MASK)
        masked = self._masks.get(mask)
        if masked:
            return masked
        if 0 in raw or not self.known:
            return 0
        known = self.known.get(raw) or ((key := text_key(raw)) and self.known.get(b"\0" + key)) or 0
        # Strings and comments vary in more than their digits, and would only crowd the rest out.
        if known and masked is None and len(raw) <= _MASK_SIZE and _QUOTE not in raw and b"/*" not in raw:
            if len(self._masks) >= ENTRIES:
                self._masks.clear()
            self._masks[mask] = known if mask_decides(raw) else 0
        return known


def _hidden(policy: Policy, facts: Facts, catalog: Catalog) -> frozenset[str] | None:
    made = {change.relation for change in facts.alterations}
    resolved = all(table in catalog.named or table in made for table in facts.tables)
    hidden = policy.sensitive_columns(catalog if resolved else None)
    return None if hidden and facts.effect is Effect.CODE else hidden  # a block's body is masked whole or not at all


def _may_spare_new_tables(facts: Facts) -> bool:
    """Whether all that the statement risks is what its own tables hold."""
    changes: list[Write | Alteration] = [*facts.writes, *facts.alterations]
    to_its_rows = ("unsure", "loses_data", "rewrites", "renames", "weakens")
    harms = {change.harm for change in facts.alterations} - {"none"}
    return bool(facts.writes or harms) and not any(c.cascade for c in changes) and harms.issubset(to_its_rows)


def _as_temporary(catalog: Catalog, new: frozenset[int]) -> Catalog:
    """A table that this transaction made holds nobody's rows yet, unless it has been linked to older ones."""

    def marked(relation: Relation) -> Relation:
        alone = relation.kind == "r" and not relation.relatives and not relation.referenced_by
        return replace(relation, temporary=True) if alone and relation.oid in new else relation

    return replace(
        catalog,
        named={name: marked(relation) for name, relation in catalog.named.items()},
        relations={oid: marked(relation) for oid, relation in catalog.relations.items()},
    )


def _is_routine(raw: bytes, judgement: Judgement) -> bool:
    facts = judgement.facts
    if judgement.verdict.matches or judgement.opaque or judgement.wants_cost or judgement.near_secrets:
        return False
    if facts.control:
        ends = facts.control.action == "commit" and not facts.control.chain
        return ends or raw.lower() in (b"begin", b"begin;")
    # A pinned column or a VALUES list makes the facts the same for any literals: the filter cannot be always true.
    bounded_by_shape = all(write.pinned_columns or write.values_rows for write in facts.writes)
    return judgement.small and bounded_by_shape and not facts.settings and not facts.prepared and not facts.copy_in
