"""Whether a held statement may run ahead of its approval: only if a rollback takes back all of it, and it is small."""

from dataclasses import replace

from pginterlock.gates.call import Call
from pginterlock.gates.decision import Decision
from pginterlock.gates.needs import Needs
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.policy.script import judge_statement
from pginterlock.policy.subject import Subject
from pginterlock.radius.measure import OPERATIONS
from pginterlock.sql.facts import Alteration, Effect
from pginterlock.sql.words import Words

_REPLACES = Words("replace")
_SHOWS_NOTHING = ("drop", "drop_column", "drop_constraint", "rename")
_UNDONE = "a rollback would not take it back"
_SHOWS = "it could show or expose data"


def obstacle(rulebook: Rulebook, principal: Principal, call: Call, decision: Decision, rows_so_far: int) -> str | None:
    """Why it must be held before it runs. None if it need not be."""
    plan, subject, policy, limits = call.plan, call.plan.subject, rulebook.policy, rulebook.settings.rehearsal
    if subject.irreversible or subject.side_effects is not None or plan.facts.alone:
        return _UNDONE
    if plan.needs is not Needs.TRANSACTION or subject.touches_sensitive or any(e.exposes for e in decision.effects):
        return _SHOWS
    secrets = bool(policy.sensitive)
    if plan.facts.effect is Effect.CODE and plan.near_secrets:
        return _SHOWS
    if not all(_is_inert(change, call, secrets) for change in plan.facts.alterations if change.harm != "none"):
        return "it could take effect before the transaction ends"
    rules = [match.rule for match in decision.verdict.matches]
    if policy.turn_on(rules, "stmt.tables") and _would_hold_a_read(rulebook, principal, subject):
        return _SHOWS
    if policy.turn_on(rules, "cost"):
        return "running it is what the rules hold"
    changed = [count.rows for count in decision.counts if count.operation in OPERATIONS]
    if None in changed or (plan.facts.effect is Effect.WRITE and not changed and not plan.facts.copy_in):
        return "its rows cannot be counted beforehand"
    if rows_so_far + rows_of(decision) > limits.rows:
        return f"it changes more than {limits.rows:,} rows (`rehearsal.rows`)"
    rewritten = [effect.rows for effect in decision.effects if effect.action in ("rewrite", "scan")]
    if any(rows is None or rows > limits.table_rows for rows in rewritten):
        return f"it scans or rewrites a table of more than {limits.table_rows:,} rows (`rehearsal.table_rows`)"
    return None


def rows_of(decision: Decision) -> int:
    return sum(count.rows or 0 for count in decision.counts if count.operation in OPERATIONS)


def sets_trigger(call: Call) -> bool:
    return any(change.object == "trigger" and change.action != "drop" for change in call.plan.facts.alterations)


def _is_inert(change: Alteration, call: Call, any_secrets: bool) -> bool:
    """Whether the rest of the transaction gains by it nothing that it could not have had anyway."""
    if call.plan.near_secrets and not change.action.startswith(_SHOWS_NOTHING):
        return False
    if change.object == "policy" or change.action.endswith("row_security"):
        return False
    match change.harm:
        case "code" if change.object in ("function", "procedure") and change.action == "create":
            # Its body passes as a block would. But one that is in use may be given a secret to print.
            return change.schema is not None and not change.vetoed and not (any_secrets and _REPLACES.any_in(call.text))
        case "code":
            return change.object == "trigger" or change.action == "drop"
        case "privileges":
            return change.object == "privilege" and not change.vetoed
        case "other":
            return change.relation is not None
    return True


def _would_hold_a_read(rulebook: Rulebook, principal: Principal, subject: Subject) -> bool:
    read = replace(Subject("select", "read"), tables=subject.tables, reached=subject.reached)
    return judge_statement(rulebook.policy, principal.agent, principal.database, read).stops
