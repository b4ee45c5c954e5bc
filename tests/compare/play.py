"""Plays seeded conversations through one build, and gives all that can be seen of them from outside."""

import json
import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psycopg
from prometheus_client.parser import text_string_to_metric_families

from tests.compare import scenes
from tests.compare.agent import Agent, Closed, Step
from tests.compare.builds import NamedDatabase, cluster_with_identifier, use_build
from tests.server.support import metric
from tests.support.database import eventually
from tests.support.proxy import Proxy

SYSTEM_IDENTIFIER = 7_000_000_000_000_000_001
MODES = {
    "require": {},
    "wrap": {"transactions": "wrap"},
    "observe": {"mode": "observe"},
    "waiting": {"transactions": "wrap", "hold_wait": 20},
}
# Nothing may lapse during a conversation, or what it sees would depend on the machine's speed.
CONFIG = {"catalog_ttl": "1h", "probe_timeout": "1m", "timeouts": {"statement": "5m", "lock": "2m"}}

_TABLES = """
SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('public', 's')
"""
_DEFINITIONS = """
SELECT concat_ws(' ', c.oid::regclass, c.relacl, attname, format_type(atttypid, atttypmod))
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 WHERE relnamespace = 'public'::regnamespace
UNION ALL SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace = 'public'::regnamespace
UNION ALL SELECT concat_ws(' ', sequencename, last_value) FROM pg_sequences WHERE schemaname = 'public'
"""
_TICKETS = "SELECT * FROM tickets JOIN evidence ON ticket_id = id WHERE agent = ? ORDER BY number"
# An entry's place in the chain and its hash follow from the times and ids before it.
_CHAIN_FIELDS = {"chain", "seq", "hash", "cursor", "number"}
# Measure lists tables as pg_locks does, and that order varies from one backend to another.
_IN_LOCK_ORDER = (".counts", ".changes", ".tables")
_MEASURED = re.compile(r"(?<=: this transaction )(.+?)(?=\. )")


def play(tree, modes, seeds):
    """Returns the steps of each conversation, by mode and seed. It takes over the process's PYTHONPATH."""
    use_build(tree)
    played = {}
    with cluster_with_identifier(SYSTEM_IDENTIFIER) as cluster:
        for mode in modes:
            with TemporaryDirectory(prefix="interlock-compare-") as folder:
                proxy = Proxy(cluster, Path(folder), rules=scenes.RULES, **CONFIG, **MODES[mode])
                try:
                    proxy.start()
                    for seed in seeds:
                        played[mode, seed] = converse(proxy, NamedDatabase(cluster, f"{mode}_{seed}"))
                finally:
                    proxy.stop()
    return played


def converse(proxy, db):
    """The database's name is the seed. Its role is the agent, so no budget or ticket outlasts the conversation."""
    rng, agent = random.Random(db.name), Agent(proxy, db)
    scenes.create_schema(db, rng)
    db.run("SET lock_timeout = '10s'")
    counted, data = counters(proxy), contents(db)
    try:
        agent.connect()
        for number, scene in enumerate(scenes.choose(rng)):
            agent.rng = random.Random(f"{db.name} {number}")
            agent.steps.append(Step(f"scene: {scene.__name__}"))
            scene(agent, agent.rng)
            before, data = data, contents(db)
            changes = [f"gone: {row}" for row in before - data] + [f"new: {row}" for row in data - before]
            agent.steps.append(Step("the data, on a direct connection", sorted(changes)))
    except (Closed, OSError, psycopg.Error, httpx.TransportError) as error:
        agent.steps.append(Step("cut short", [repr(error)]))
    agent.disconnect()
    assert proxy.process.poll() is None, f"the proxy died in {db.name}:\n{proxy.log.read_text()[-4000:]}"
    eventually(lambda: metric(proxy, "connections") == 0)
    db.drop()

    tickets, grants = stored_tickets(proxy, db), proxy.get("grants", agent=db.name, ended=True)
    moved = [f"{name} +{value - counted.get(name, 0):g}" for name, value in counters(proxy).items() - counted.items()]
    steps = [
        *agent.steps,
        Step("the stored tickets", lines(tickets)),
        Step("the grants", lines(grants)),
        Step("the record", lines(record(proxy, db))),
        Step("the observations", lines(sorted(proxy.get("observed", agent=db.name), key=_rule_and_shape))),
        Step("the metrics", sorted(moved)),
    ]
    return normalise(steps, [each["id"] for each in tickets + grants])


def _rule_and_shape(observation):
    return observation["rule"], observation["shape"]


def contents(db):
    """Every row and definition, as a set of lines. Equal rows are counted."""
    rows = [
        f"SELECT '{name} ' || t::text || ' x' || count(*) FROM {name} t GROUP BY t::text" for (name,) in db.run(_TABLES)
    ]
    return {line for (line,) in db.run(" UNION ALL ".join([_DEFINITIONS, *rows]))}


def counters(proxy):
    families = text_string_to_metric_families(proxy.api.get("/metrics").raise_for_status().text)
    samples = [sample for family in families if family.type == "counter" for sample in family.samples]
    return {f"{sample.name} {sample.labels}": sample.value for sample in samples}


def stored_tickets(proxy, db):
    """Read from the store, because the API leaves out the keys, and a later release must find a ticket by them."""
    with closing(sqlite3.connect(f"file:{proxy.config['state']}/interlock.db?mode=ro", uri=True)) as store:
        store.row_factory = sqlite3.Row
        return [{name: _parsed(row[name]) for name in row.keys()} for row in store.execute(_TICKETS, [db.name])]  # noqa: SIM118


def _parsed(column):
    return json.loads(column) if isinstance(column, str) and column.startswith(("[", "{")) else column


def record(proxy, db):
    """The agent's entries, oldest first."""
    entries, query = [], {"agent": db.name, "kind": "all", "limit": 500}
    while page := proxy.get("record/entries", **query):
        entries += page
        query["before"] = page[-1]["cursor"]
    return entries[::-1]


def lines(documents):
    """One line for each field, so that a difference shows only the fields that differ."""

    def fields(path, value):
        if isinstance(value, list) and path.endswith(_IN_LOCK_ORDER):
            value = sorted(value, key=lambda each: json.dumps(each, sort_keys=True))
        if isinstance(value, dict) and value:
            for name in sorted(value):
                yield from fields(f"{path}.{name}", value[name])
        elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
            for index, each in enumerate(value):
                yield from fields(f"{path}[{index}]", each)
        else:
            is_time = value is not None and path.endswith((".at", "_at"))
            yield f"{path}: {'(time)' if is_time else json.dumps(value, ensure_ascii=False)}"

    bodies = [{name: value for name, value in each.items() if name not in _CHAIN_FIELDS} for each in documents]
    return [line for body in bodies for line in fields(body.get("kind") or body.get("id") or body["rule"], body)]


def _without_lock_order(found):
    """A message names the four largest counts. Among equal ones, the order of the locks decides which and where."""
    parts = found[0].split(", and ")
    if parts[-1].startswith("reaches"):
        parts = [re.sub(r"^\D*([\d,]+).*", r"\1", part) for part in parts]
    return ", and ".join(sorted(parts))


def normalise(steps, ids):
    """Numbers the random ids in the order in which they first appear, so that what refers to what is still compared."""
    pattern, numbers = re.compile(r"\b(" + "|".join([*ids, "[0-9a-f]{21}"]) + r")\b"), {}

    def clean(text):
        text = pattern.sub(lambda found: numbers.setdefault(found[0], f"(id {len(numbers) + 1})"), text)
        return _MEASURED.sub(_without_lock_order, re.sub(r"pg_temp_\d+", "pg_temp_(number)", text))

    return [Step(clean(step.action), [clean(line) for line in step.seen]) for step in steps]
