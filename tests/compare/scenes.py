"""What a conversation is made of. Each scene draws its choices from `rng`, and starts with no transaction open."""

from pginterlock.wire.frontend import Bind, CopyData, CopyDone, Execute, Flush, Parse, Query, Sync
from tests.compare.agent import WAYS
from tests.proxy import test_differential as differential
from tests.proxy import test_property as properties
from tests.support.agent import SHOP
from tests.support.conversation import statement
from tests.support.lockstep import STYLES

RULES = """
sensitive: [public.people.secret]
rules:
  - id: few-rows
    when: stmt.kind in ["update", "delete"] && rows > 12 && stmt.tables.exists(t, t.startsWith("s."))
    action: hold
    message: Too many for this schema.
  - {id: inserts, when: txn.inserted > 2, action: warn, message: Several inserts.}
  - {id: mixed, when: txn.inserted > 1 && txn.deleted > 1, action: deny, message: Not both.}
"""
LINKED_TABLES = ["s.a", "s.b", "s.c"]
SCHEMA = f"""
{SHOP} {differential.SCHEMA}; {differential.RESET};
CREATE TABLE accounts (id int PRIMARY KEY, balance int CHECK (balance < 1000), team int, seen timestamptz);
INSERT INTO accounts SELECT n, 0, n % 4 FROM generate_series(1, 160) n;
CREATE TABLE history (account int, amount int);
CREATE TABLE people (id serial PRIMARY KEY, name text, secret text UNIQUE);
INSERT INTO people (name, secret) SELECT 'person ' || n, 'secret ' || n FROM generate_series(1, 5) n;
CREATE TABLE django_migrations (name text);
CREATE FUNCTION pay(high int) RETURNS int LANGUAGE sql AS 'UPDATE orders SET paid = true WHERE id <= high RETURNING 1';
CREATE PROCEDURE unpay(high int) LANGUAGE sql AS 'UPDATE orders SET paid = false WHERE id <= high';
CREATE VIEW paying AS SELECT pay(120);
ANALYZE accounts, people;
"""

ADD = "UPDATE accounts SET balance = balance + 1 WHERE id = {}"
SMALL = [
    *[ADD] * 4,
    "INSERT INTO history VALUES ({}, 1)",
    "SELECT balance FROM accounts WHERE id = {}",
    "UPDATE accounts SET balance = 994 + {0} WHERE id = {0}",
    "UPDATE accounts SET balance = 0 WHERE id = {} RETURNING team",
    "UPDATE items SET code = 1 WHERE id = {}",
    "DELETE FROM history WHERE account = {}",
    "DELETE FROM orders WHERE id = {} + 1990",
    "SELECT 10 / ({} - 3)",
]
HELD_AT_TEXT = [
    "/* Start the year afresh. */ UPDATE accounts SET balance = 0",
    "DELETE FROM history WHERE 1 = 1",
    "TRUNCATE history",
    ("SELECT * FROM people WHERE id = {}", 2),
    "UPDATE people SET secret = 'secret 1' WHERE id = 2",
    "UPDATE people SET secret = 'new' WHERE id = 3 RETURNING name",
    "SELECT setval('people_id_seq', 50)",
    "DO $$BEGIN EXECUTE 'DELETE FROM history WHERE account = ' || 1; END$$",
]
HELD_AT_ESTIMATE = [
    ("UPDATE orders SET note = 'checked' WHERE id <= {}", 150),
    ("DELETE FROM orders WHERE id BETWEEN {} AND {} RETURNING paid", 1001, 1110),
    ("DELETE FROM customers WHERE id = {}", 1),
    "WITH gone AS (DELETE FROM orders WHERE id > 1850 RETURNING id) SELECT count(*) FROM gone",
    "MERGE INTO orders USING accounts a ON a.id = orders.id WHEN MATCHED THEN UPDATE SET note = 'merged'",
]
HELD_AT_MEASURE = [
    [("SELECT pay({})", 130)],
    ["CALL unpay(140)"],
    ["DO $$BEGIN PERFORM pay(110); END$$"],
    [("UPDATE orders SET paid = true WHERE id BETWEEN {} AND {}", low, low + 59) for low in (601, 701)],
    ["SAVEPOINT a", (ADD, 1), "ROLLBACK TO a", "SELECT pay(125)", "RELEASE a"],
    ["DO $$BEGIN TRUNCATE history; END$$"],
]
DENIED = [
    "SET track_counts = off",
    "SELECT set_config('transaction_read_only', 'off', true)",
    "PREPARE TRANSACTION 'order'",
    "SELECT query_to_xml('SELECT 1', true, true, '')",
    "RESET transaction_read_only",
]
WARNED = ["SELECT age(datminmxid) IS NULL FROM pg_database LIMIT 1", "UPDATE accounts SET seen = now() WHERE id = 0"]
SETTINGS = [
    *["BEGIN", "COMMIT", (ADD, 1), "SHOW transaction_read_only", "SHOW default_transaction_read_only"] * 3,
    *differential.CONTROL,
    *DENIED,
    "ROLLBACK AND CHAIN",
    "START TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ WRITE",
    "SET TRANSACTION READ ONLY",
    "SET TRANSACTION READ WRITE",
    "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
    "SET default_transaction_read_only = on",
    "SET default_transaction_read_only = off",
    "SET LOCAL default_transaction_read_only = on",
    "SELECT current_setting('transaction_read_only')",
    *["SET statement_timeout = '1h'", "SET statement_timeout = 0", "SHOW statement_timeout"] * 2,
    "SET LOCAL lock_timeout = '1h'",
    "SHOW lock_timeout",
    "SET search_path = s, public",
    "SET application_name = 'agent'",
    "SET client_encoding = 'LATIN1'",
    "SET standard_conforming_strings = off",
    "SHOW standard_conforming_strings",
    "RESET ALL",
    "DISCARD ALL",
]
DDL = [
    "ALTER TABLE notes ADD COLUMN extra int DEFAULT 1",
    "UPDATE notes SET note = 'new' WHERE id > 0",
    "CREATE INDEX notes_id ON notes (id)",
    "CREATE INDEX CONCURRENTLY ON notes (note)",
    "ALTER TABLE notes ALTER COLUMN id TYPE bigint",
    "ALTER TABLE notes RENAME COLUMN note TO body",
    "CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1'",
    "GRANT SELECT ON notes TO PUBLIC",
    "VACUUM history",
    "ANALYZE notes",
    "DROP INDEX notes_id",
    "ALTER TABLE notes DROP COLUMN extra",
    "DROP TABLE notes",
]
NO_USER_ROWS = [
    "SELECT nextval('people_id_seq')",
    "SELECT id FROM accounts WHERE id = 1 FOR UPDATE",
    "INSERT INTO django_migrations VALUES ('first')",
    "CREATE TEMP TABLE IF NOT EXISTS scratch AS SELECT id FROM accounts",
    "UPDATE scratch SET id = id + 1",
    "LISTEN news",
    "NOTIFY news, 'hello'",
    "LOCK accounts",
    "EXPLAIN (COSTS OFF) DELETE FROM history",
    "DECLARE rest CURSOR WITH HOLD FOR SELECT id FROM accounts ORDER BY id",
    "FETCH 2 FROM rest",
    "SELECT id, name FROM people ORDER BY id",
    *WARNED,
]


def create_schema(db, rng):
    db.run(f"{SCHEMA} {properties.build(rng, LINKED_TABLES)}")


def small(rng):
    return rng.choice(SMALL), rng.randint(1, 6)


def transaction(rng, body):
    return ["BEGIN", *body, rng.choice(["COMMIT"] * 6 + ["END", "COMMIT AND CHAIN", "ROLLBACK"])]


def usually_in_transaction(rng, body):
    return transaction(rng, body) if rng.random() < 0.75 else body


def amid_small_writes(rng, body):
    return usually_in_transaction(rng, [*[(ADD, 7)] * rng.randint(0, 1), *body, *[(ADD, 8)] * rng.randint(0, 1)])


def new_accounts(agent, rng):
    """A table like `accounts`. Where an earlier failure has armed the retry guard, no write takes the fast path."""
    table = f"accounts_{rng.randrange(10**6)}"
    agent.directly(f"CREATE TABLE {table} (LIKE accounts INCLUDING ALL)")
    agent.directly(f"INSERT INTO {table} SELECT id, 0, id % 4 FROM accounts ORDER BY id; ANALYZE {table}")
    return table


def warm_up(agent, rng, way):
    """Commits the same small write a few times, to a new table. Returns the table and the write."""
    table = new_accounts(agent, rng)
    add = ADD.replace("accounts", table)
    for number in range(1, 5):
        agent.attempt(["BEGIN", (add, number), "COMMIT"], way)
    return table, add


def random_messages(agent, rng):
    agent.directly(differential.RESET)
    agent.connect()
    for _ in range(12):
        messages = differential.unit(rng)
        agent.connection.exchange(*messages, split_by=rng if rng.random() < 0.2 else None)
    agent.connection.query("COMMIT")
    agent.connect()


def cascades_and_triggers(agent, rng):
    agent.directly(properties.refill(LINKED_TABLES))
    for _ in range(3):
        agent.insist(transaction(rng, properties.body(rng, LINKED_TABLES)))


def repeated_transactions(agent, rng):
    """The same shapes with other values, so that the caches are warm, and later something else among them."""
    way = rng.choice([*STYLES, *WAYS])
    table, add = warm_up(agent, rng, way)
    shapes = [add, *(sql.replace("accounts", table) for sql in rng.choices(SMALL, k=rng.randint(0, 2)))]
    for number in range(10):
        body = [(sql, rng.randint(1, 2 if number < 5 else 6)) for sql in shapes]
        if number > 3 and rng.random() < 0.3:
            surprise = rng.choice([small(rng), "SAVEPOINT a", "BEGIN", "SELECT pay(115)", *WARNED])
            body.insert(rng.randint(0, len(body)), surprise)
        agent.attempt(transaction(rng, body) if rng.random() < 0.85 else body, way)


def many_small_writes(agent, rng):
    """Each is known to pass, and together they are over the limit."""
    way = rng.choice(STYLES)
    _, add = warm_up(agent, rng, way)
    statements = ["BEGIN", *((add, 10 + number) for number in range(rng.choice([100, 101]))), "COMMIT"]
    if ticket := agent.attempt(statements, way):
        agent.decide(ticket, "approve")
        agent.attempt(statements, way)


def trigger_added_behind_the_proxy(agent, rng):
    way = rng.choice(STYLES)
    table, add = warm_up(agent, rng, way)
    statements = ["BEGIN", (add, 1), "COMMIT"]
    agent.directly(
        "CREATE OR REPLACE FUNCTION react() RETURNS trigger LANGUAGE plpgsql "
        f"AS 'BEGIN PERFORM pay({rng.choice([2, 105])}); RETURN NULL; END'; "
        f"CREATE CONSTRAINT TRIGGER react AFTER UPDATE ON {table} {rng.choice(['', 'INITIALLY DEFERRED'])} "
        "FOR EACH ROW EXECUTE FUNCTION react()"
    )
    agent.attempt(statements, way)
    agent.insist(statements)


def held_at_text(agent, rng):
    agent.insist(amid_small_writes(rng, [rng.choice(HELD_AT_TEXT)]))


def held_at_estimate(agent, rng):
    agent.insist(amid_small_writes(rng, [rng.choice(HELD_AT_ESTIMATE)]))


def held_at_measure(agent, rng):
    agent.insist(amid_small_writes(rng, rng.choice(HELD_AT_MEASURE)))


def denied_at_commit(agent, rng):
    body = [("INSERT INTO history VALUES ({}, 1)", 50)] * 2 + [("DELETE FROM history WHERE account = {}", 50)]
    way = rng.choice(WAYS)
    for _ in range(3):
        agent.attempt(usually_in_transaction(rng, body[rng.randint(0, 1) :]), way)


def read_that_writes(agent, rng):
    agent.insist(usually_in_transaction(rng, ["SELECT * FROM paying"]))


def approval_outgrown(agent, rng):
    agent.directly("INSERT INTO history SELECT 99, n FROM generate_series(1, 110) n; ANALYZE history")
    way, statements = rng.choice(WAYS), ["BEGIN", ("DELETE FROM history WHERE account = {}", 99), "COMMIT"]
    if ticket := agent.attempt(statements, way):
        agent.decide(ticket, "approve")
        agent.directly("INSERT INTO history VALUES (99, 0)")
        agent.attempt(statements, way)


def approval_rolled_back(agent, rng):
    way, write = rng.choice(WAYS), rng.choice(HELD_AT_TEXT + HELD_AT_ESTIMATE)
    if ticket := agent.attempt(["BEGIN", write, "ROLLBACK"], way):
        agent.decide(ticket, "approve")
    for ending in [*rng.sample(["ROLLBACK", "SELECT 1 / 0", "ROLLBACK AND CHAIN"], 2), "COMMIT"]:
        agent.attempt(["BEGIN", write, ending], way)


def fresh_values(agent, rng):
    way = rng.choice(WAYS)
    for day in (1, 2, 3):
        touch = f"UPDATE accounts SET team = id % 4, seen = '2020-01-0{day} 00:00:00+00' WHERE id <= 120"
        if ticket := agent.attempt(["BEGIN", touch, "COMMIT"], way):
            agent.decide(ticket, "approve", fresh_values=rng.random() < 0.7)


def refusals_inside_savepoints(agent, rng):
    refused = rng.choice([*DENIED, *HELD_AT_TEXT, *HELD_AT_ESTIMATE, "SELEC 1"])
    statements = ["BEGIN", small(rng), "SAVEPOINT a", refused, "SELECT 1", "ROLLBACK TO a", small(rng)]
    agent.send([*statements, "COMMIT AND CHAIN", small(rng), "COMMIT"], rng.choice(STYLES), persist=True)


def pipeline_with_a_stop(agent, rng):
    """Several Syncs are in flight, and a statement in the middle fails or is held."""
    stop = rng.choice(["SELECT 1 / 0", "SELEC 1", "TRUNCATE history", "SELECT pay(135)", *DENIED])
    messages = []
    for sql in ["BEGIN", ADD.format(1), "SELECT 1", stop, ADD.format(2), "COMMIT", "SELECT 2", ADD.format(3)]:
        messages += [*statement(sql), *rng.choice([[], [], [Flush()], [Sync()]])]
    agent.connection.exchange(*messages, Sync(), Query(b"ROLLBACK"))


def settings(agent, rng):
    for _ in range(8):
        agent.send(rng.choices(SETTINGS, k=rng.randint(1, 4)), persist=True)
        if rng.random() < 0.3:
            agent.connection.query("ROLLBACK")
    agent.connection.query("ROLLBACK")
    agent.connect()


def prepared_statements(agent, rng):
    agent.send(["PREPARE mark(int) AS UPDATE orders SET note = 'marked' WHERE id <= $1"])
    for high in (2, 3, 160):
        agent.insist(usually_in_transaction(rng, [f"EXECUTE mark({high})"]))
    agent.attempt(transaction(rng, ["EXPLAIN (ANALYZE, COSTS OFF) EXECUTE missing(1)"]))
    portal = [Parse(b"", b"UPDATE accounts SET team = id % 4 WHERE id <= 5 RETURNING team * 0"), Bind(b"p", b"")]
    agent.connection.exchange(Query(b"BEGIN"), *portal, Execute(b"p", 2), Sync())
    agent.connection.exchange(Execute(b"p", 2), Bind(b"", b"mark", (), (b"4",)), Execute(b""), Sync(), Query(b"COMMIT"))
    agent.attempt(["DEALLOCATE mark", "EXECUTE mark(1)"])


def copy(agent, rng):
    rows = b"".join(b"%d\t1\n" % number for number in range(rng.choice([1, 5])))
    start = [Query(b"BEGIN")] * (rng.random() < 0.7)
    agent.connection.exchange(*start, Query(b"COPY history FROM STDIN"), CopyData(rows), CopyDone(), Query(b"COMMIT"))
    agent.insist([f"COPY people {rng.choice(['', '(id, name)'])} TO STDOUT"])


def migration(agent, rng):
    agent.insist(["BEGIN", "CREATE TABLE notes AS SELECT id, note FROM orders WHERE id <= 120", "COMMIT"])
    for sql in [sql for sql in DDL if rng.random() < 0.4]:
        agent.insist(transaction(rng, [sql]) if rng.random() < 0.6 else [sql])


def no_user_rows(agent, rng):
    for sql in [sql for sql in NO_USER_ROWS if rng.random() < 0.7]:
        agent.attempt(transaction(rng, [sql]) if rng.random() < 0.3 else [sql])


def grant(agent, rng):
    limits = rng.choice(
        [{}, {"tables": ["orders"]}, {"rows": 200}, {"rows": 600}, {"tables": ["orders", "history"], "rows": 400}]
    )
    made = agent.post("grants", agent=agent.db.name, seconds=3600, **limits)
    agent.attempt(["BEGIN", "TRUNCATE accounts", "ROLLBACK"])
    for _ in range(3):
        body = rng.choice([[rng.choice(HELD_AT_TEXT)], [rng.choice(HELD_AT_ESTIMATE)], rng.choice(HELD_AT_MEASURE)])
        agent.attempt(amid_small_writes(rng, body))
    agent.post(f"grants/{made['id']}/revoke")


def widened_retry(agent, rng):
    way = rng.choice([*STYLES, *WAYS])
    table, add = warm_up(agent, rng, way)
    agent.attempt(["BEGIN", f"UPDATE {table} SET balance = 5 WHERE id < 4", (add, 5), "COMMIT"], way)
    agent.attempt(transaction(rng, [rng.choice(["INSERT INTO accounts VALUES (1)", "DELETE FROM missing", *DENIED])]))
    agent.insist(transaction(rng, [(f"UPDATE {table} SET balance = 6 WHERE team = {{}}", 1)]))


def budget(agent, rng):
    """Uses up the budget, so it comes last."""
    way = rng.choice(WAYS)
    _, add = warm_up(agent, rng, way)
    for _ in range(12):
        if agent.attempt(["BEGIN", ("UPDATE orders SET paid = NOT paid WHERE id <= {}", 95), "COMMIT"], way):
            break
    agent.attempt(["BEGIN", (add, 1), "COMMIT"], way)
    agent.insist(transaction(rng, [(add, 2)]))


SCENES = [
    *[random_messages, repeated_transactions, settings, held_at_text, held_at_estimate, held_at_measure] * 2,
    cascades_and_triggers,
    many_small_writes,
    trigger_added_behind_the_proxy,
    denied_at_commit,
    read_that_writes,
    approval_outgrown,
    approval_rolled_back,
    fresh_values,
    refusals_inside_savepoints,
    pipeline_with_a_stop,
    prepared_statements,
    copy,
    migration,
    no_user_rows,
    grant,
    widened_retry,
]


def choose(rng):
    return [*rng.sample(SCENES, len(SCENES) // 2), *[budget] * (rng.random() < 0.4)]
