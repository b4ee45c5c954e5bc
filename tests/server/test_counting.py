"""The ledger, the metrics and the log's format, none of which needs a server."""

import json
import logging
import subprocess
import sys

from pginterlock.server import limits, metrics
from pginterlock.server.logs import JsonFormatter


def test_failed_logins_slow_one_name_at_one_address_and_are_forgotten():
    now = [0.0]
    book = limits.LoginLimits(1, lambda: now[0])
    for _ in range(10):
        assert book.turn("here", "bad") == 0
        book.charge("here", "bad", 1)
    assert [book.turn("here", "bad") for _ in range(7)] == [1, 2, 3, 4, 5, None, None]
    assert book.turn("here", "good") == book.turn("there", "bad") == 0
    book.charge("here", "bad", 10**6)
    now[0] += 60
    assert book.turn("here", "bad") == 0


def test_the_memory_of_failures_is_bounded():
    book = limits.LoginLimits(1, lambda: 0.0)
    for number in range(limits.REMEMBERED + 1):
        book.charge("here", str(number), 60)
    assert (book.turn("here", "0"), book.turn("here", "1")) == (0, None)


def test_seats_are_limited_for_each_agent_and_for_all():
    book = limits.LoginLimits(2)
    assert book.seat("a", 1) is None
    assert 'agent "a"' in book.seat("a", 1)
    assert book.seat("b", None) is None
    assert "the proxy" in book.seat("c", None)
    book.leave("a")
    assert book.seat("a", 1) is None


def test_workers_numbers_add_up_and_prometheus_accepts_them():
    snapshots = []
    for seconds in (0.001, 100.0):
        meter = metrics.Metrics()
        meter.statement('odd "name"\n', "allow")
        meter.gate_seconds("text", seconds)
        meter.rule_match("r", "hold")
        meter.rows_committed("a", "delete", 4)
        snapshots.append(json.loads(json.dumps(meter.snapshot({"connections": 2, "holds_pending": 3}))))
    text = metrics.render(snapshots).decode()
    assert {
        r'interlock_statements_total{agent="odd \"name\"\n",verdict="allow"} 2.0',
        'interlock_gate_seconds_bucket{gate="text",le="0.001"} 1.0',
        'interlock_gate_seconds_count{gate="text"} 2.0',
        'interlock_rule_matches_total{action="hold",rule="r"} 2.0',
        'interlock_rows_committed_total{agent="a",operation="delete"} 8.0',
        "interlock_connections 4.0",
        "interlock_holds_pending 3.0",
    } <= set(text.splitlines())
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_agent_labels_are_bounded_and_nothing_goes_uncounted():
    meter = metrics.Metrics()
    for number in range(1000):
        meter.statement(str(number), "allow")
    samples = [sample for sample in meter.snapshot({}) if sample[0] == "statements"]
    assert len({labels[0] for _, labels, _ in samples}) == metrics.MOST_AGENTS + 1
    assert sum(numbers[0] for _, _, numbers in samples) == 1000


def test_an_exception_is_logged_on_one_line_without_its_text():
    try:
        int("s3cret")
    except ValueError:
        record = logging.makeLogRecord({"msg": "two\nlines", "exc_info": sys.exc_info(), "agent": "a"})
    line = JsonFormatter().format(record)
    assert "\n" not in line
    assert "s3cret" not in line
    assert json.loads(line).items() >= {"message": "two\nlines", "agent": "a", "exception": "ValueError"}.items()
