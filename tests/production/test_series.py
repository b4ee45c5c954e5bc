from pginterlock.policy.load import load_policy
from pginterlock.server import metrics


def test_series_start_at_zero_and_a_reload_keeps_their_counts():
    meter, rules = metrics.Metrics(["old"]), load_policy(["default"]).rules
    meter.expect(["old"], rules)
    meter.statement("old", "hold")
    meter.rule_match("many-rows", "hold")
    meter.expect(["old", "new"], rules)
    assert {
        'interlock_rule_matches_total{action="hold",rule="no-where"} 0.0',
        'interlock_rule_matches_total{action="hold",rule="many-rows"} 1.0',
        'interlock_statements_total{agent="new",verdict="deny"} 0.0',
        'interlock_statements_total{agent="old",verdict="hold"} 1.0',
    } <= set(metrics.render([meter.snapshot({})]).decode().splitlines())
