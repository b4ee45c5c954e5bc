from pginterlock.policy.script import check_script, overall
from pginterlock.policy.subject import Change
from pginterlock.sql.statements import analyze


def ids(verdict):
    return [match.rule for match in verdict.matches]


def matched(policy, sql, agent="agent", database="shop"):
    return ids(overall(check_script(policy, sql, agent, database)))


def subject_of(policy, sql, catalog=None):
    (statement,) = analyze(sql)
    return policy.describe(statement, catalog)


def measured(policy, *changes, agent="agent", budget=0, **options):
    return ids(policy.judge_measure(agent, "shop", [Change(*change) for change in changes], budget=budget, **options))
