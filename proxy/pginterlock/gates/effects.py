"""Schema effects at the gates: predicted for Estimate, watched around each statement, and judged by the rules."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial

from pginterlock.gates.call import Call
from pginterlock.gates.ceilings import beyond
from pginterlock.gates.decision import Approval, Decision
from pginterlock.gates.needs import escapes_read_only
from pginterlock.gates.plan import ONLY_ADDS
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.gates.transaction import Transaction
from pginterlock.policy.patterns import split_name
from pginterlock.policy.policy import Policy
from pginterlock.policy.verdict import ALLOW, Verdict
from pginterlock.radius.backend import Queries
from pginterlock.radius.effects.predict import predict
from pginterlock.radius.effects.scans import predict_scans
from pginterlock.radius.effects.summary import JOINS, operation
from pginterlock.radius.effects.watch import Expected
from pginterlock.radius.evidence import MASK
from pginterlock.radius.quoting import quoted
from pginterlock.schema_effect import SchemaEffect
from pginterlock.sql.facts import Effect
from pginterlock.sql.off_loop import off_loop
from pginterlock.sql.parser import LARGE_TEXT
from pginterlock.sql.targets import targets_of
from pginterlock.sql.words import Words
from pginterlock.upstream.own_queries import OwnQueries

_MAY_LOSE = Words("drop truncate alter")
_FREEZE = Words("freeze")


def judge_effects(policy: Policy, agent: str, database: str, effects: Iterable[SchemaEffect]) -> Verdict:
    """`unknown-rows` holds an effect that is unknown. Here it meets only the rules that ask for more."""
    verdict = ALLOW
    for effect in effects:
        found = policy.judge_effect(agent, database, effect)
        verdict |= Verdict.of(*(m for m in found.matches if beyond(m, []))) if effect.harm == "unknown" else found
    return verdict


async def predicted(rulebook: Rulebook, queries: Queries, call: Call) -> list[SchemaEffect]:
    plan = call.plan
    effects = await predict(queries, call.statement, plan.catalog, timeout=rulebook.settings.probe_timeout)
    if plan.near_secrets:
        effects = [replace(effect, examples=[[MASK, MASK] for _ in effect.examples]) for effect in effects]
    return [with_protection(rulebook.policy, effect) for effect in effects]


async def predicted_scans(rulebook: Rulebook, principal: Principal, queries: Queries, call: Call) -> list[SchemaEffect]:
    """Those that some rule matches. The rest do no harm, and no ticket lists them."""
    policy = rulebook.policy
    if not (call.plan.facts.may_scan and (policy.uses("stmt.scans") or policy.uses("table_rows"))):
        return []
    scans = await predict_scans(
        queries,
        call.statement,
        call.plan.catalog,
        is_recent=partial(rulebook.recent.has, principal),
        matters=lambda scan: bool(policy.judge_effect(principal.agent, principal.database, scan).matches),
        timeout=rulebook.settings.probe_timeout,
    )
    has_secret = bool(scans) and (await off_loop(len(call.text), call.masked_text))[0] != call.text.strip()
    return [replace(scan, safe_form=[]) for scan in scans] if has_secret else scans


def with_protection(policy: Policy, effect: SchemaEffect) -> SchemaEffect:
    """Marked if it takes data out of a sensitive pattern's reach, or puts a table under laxer rules."""
    if effect.detail in JOINS and effect.harm == "none" and effect.table:
        child, root = split_name(effect.name), split_name(effect.table)
        if (child.schema != root.schema and effect.rows != 0) or policy.is_laxer(root, child):
            return replace(effect, harm="other", note=f"from now on, rules and grants will take it for {effect.table}")
    if lost := policy.protection_lost(effect):
        note = f"this ends its protection: the sensitive pattern {', '.join(lost)} will not match it"
        return replace(effect, exposes=True, note=note)
    return effect


class EffectWatch:
    """Tells a transaction's SchemaWatch where its stretches begin and end."""

    def __init__(self, rulebook: Rulebook, queries: OwnQueries, lock: Callable[[list[str]], Awaitable[None]]) -> None:
        self._lock = lock
        self._rulebook = rulebook
        self._queries = queries
        self._timeout = rulebook.settings.probe_timeout

    async def before_statement(self, call: Call, decision: Decision, transaction: Transaction) -> Expected | None:
        """Returns something if the statement has a stretch to itself, for `after_statement`."""
        plan, schema, depth = call.plan, transaction.schema, len(transaction.savepoints)
        if plan.facts.kind in ("declare", "do") and escapes_read_only(plan.facts, plan.catalog):
            transaction.declared_holdable()
        if _needs_no_portals(call):
            if schema.watching:
                await schema.end_stretch(self._queries, self._timeout, depth, again=False)
            return None
        if not (plan.runs_code or plan.facts.effect in (Effect.SCHEMA, Effect.MAINTENANCE) or plan.judged):
            return None
        expected = await self._expected(call, decision)
        apart = bool(expected.effects) or plan.judged not in (None, ONLY_ADDS) or plan.facts.kind == "do"
        apart = apart and (expected.retyped is not None or bool(expected.effects) or plan.judged is not None)
        first = transaction.statements == 1 and not transaction.transcript.reads
        await schema.before_statement(
            self._queries, self._timeout, depth, plan.judged, apart=apart, first=first, may_empty=expected.may_empty
        )
        return expected if apart else None

    async def _expected(self, call: Call, decision: Decision) -> Expected:
        plan, effects = call.plan, decision.effects
        if _says_all_it_may_lose(call):
            targets = await off_loop(len(call.text), targets_of, call.text)
            retyped = (
                None if targets.retypes and targets.renames else frozenset(each.column for each in targets.retypes)
            )
            may_empty = bool(targets.truncates) or any(each.runs_code for each in plan.catalog.relations.values())
            return Expected(await predicted(self._rulebook, self._queries, call), retyped, may_empty)
        if plan.judged is None and (plan.runs_code or plan.facts.effect is not Effect.SCHEMA):
            return Expected(effects, may_empty=True)
        retypes = [change for change in plan.facts.alterations if change.action == "alter_type"]
        if rewritten := [
            plan.catalog.named[c.relation] for c in retypes if c.relation and effects and c.harm == "rewrites"
        ]:
            # The values were tried without the lock, and may have changed since.
            await self._lock([quoted(rewritten[0].name)])
            effects = await predicted(self._rulebook, self._queries, call)
        return Expected(effects, frozenset(change.column or "" for change in retypes))

    async def after_statement(
        self, expected: Expected, decision: Decision, approval: Approval, transaction: Transaction
    ) -> None:
        """What the rules have passed is not judged again, but the rows of an attached table still add up at COMMIT."""
        passed = [effect for effect in decision.effects if operation(effect) != "insert" and not decision.deferred]
        expected = expected._replace(approved=passed if approval.effects is None else approval.effects)
        await transaction.schema.end_stretch(
            self._queries, self._timeout, len(transaction.savepoints), expected=expected
        )

    async def before_savepoint(self, transaction: Transaction) -> None:
        await transaction.schema.before_savepoint(self._queries, self._timeout, len(transaction.savepoints))


def _needs_no_portals(call: Call) -> bool:
    """CLOSE ALL would close the proxy's, and Postgres refuses COPY FREEZE while any is open."""
    facts = call.plan.facts
    return facts.kind == "close" or (facts.copy_in and _FREEZE.any_in(call.text))


def _says_all_it_may_lose(call: Call) -> bool:
    """A block's rows and values can be counted beforehand only if no hidden code in it can change the same ones."""
    plan = call.plan
    if plan.facts.kind != "do" or len(call.text) > LARGE_TEXT or not _MAY_LOSE.any_in(call.text):
        return False
    return not (plan.catalog.calls_user_code or plan.facts.hazards & {"dynamic_sql", "foreign_language"})
