"""Random schemas and transactions. INTERLOCK_UNDO_SEEDS runs more of them."""

import os
import random
from contextlib import closing

import psycopg
import pytest

from pginterlock.record import images, source
from pginterlock.record.quoting import identifier, literal
from pginterlock.record.spool import Spool
from pginterlock.record.stream import SESSION
from pginterlock.record.undo.script import Script
from tests.record.recorded import HOSTILE, contents, set_up
from tests.support.database import Database

TEXTS = [
    "",
    " ",
    "NULL",
    "it's",
    'a"b',
    "a,b",
    "(x)",
    "back\\slash",
    "line\nbreak",
    "$$",
    ":name",
    "\\.",
    "é🐘",
    "\x1b",
]
TYPES = {
    "text": TEXTS,
    "varchar(12)": TEXTS,
    "char(12)": TEXTS,
    "int8": ["0", "-9223372036854775808", "7"],
    "numeric": ["1.0", "1.00", "NaN", "1e-30", "-Infinity"],
    "float4": ["0.1", "-0", "NaN", "3.4028235e38", "1e-45"],
    "float8": ["0.1234567890123456", "0.30000000000000004", "5e-324", "Infinity"],
    "money": ["12.34", "-0.01"],
    "bool": ["t", "f"],
    "date": ["2024-03-04", "0044-03-15 BC", "infinity"],
    "timestamp": ["2024-03-04 05:06:07.000001", "-infinity"],
    "timestamptz": ["2024-10-27 02:30:00.999999+02", "1883-01-01 00:00+00"],
    "timetz": ["24:00+00", "01:02:03.4-07:30"],
    "interval": ["-1 year +2 days -00:00:00.000001", "24 hours", "1 day", "-1 day -1 hour"],
    "bytea": ["\\x", "\\x00ff5c27"],
    "uuid": ["00000000-0000-0000-0000-000000000001"],
    "json": ['{"a":1, "a":2}', ' "x" ', "null"],
    "jsonb": ['{"a": [1.10, null]}', "null"],
    "xml": ["<a b='c'/>", "just text"],
    "point": ["(0.1,0.30000000000000004)", "(1,2)"],
    "inet": ["10.0.0.1/8", "::1"],
    "varbit": ["", "0101"],
    "tsvector": ["a:1 'b c':2A"],
    "int4range": ["empty", "[1,5]", "(,)"],
    "text[]": ["{}", '{NULL,"NULL","a\\\\b"}', "[0:1][2:2]={{a},{b}}"],
    "float8[]": ["{0.30000000000000004,NaN}"],
    "regclass": ["pg_class"],
    "mood": ["sad", "it's fine"],
    "pair": ['(1,"a ""b""")', "(,)", '(,"")'],
    "positive": ["1", "2"],
}
CUSTOM = """CREATE TYPE mood AS ENUM ('sad', 'it''s fine'); CREATE TYPE pair AS (n int, t text);
CREATE DOMAIN positive AS int CHECK (VALUE > 0)"""
SEEDS = range(*map(int, os.environ.get("INTERLOCK_UNDO_SEEDS", "20").split(":")))
ACTIONS = ["CASCADE", "CASCADE", "SET NULL", "NO ACTION", "RESTRICT"]


class Table:
    def __init__(self, dice, number, earlier):
        self.dice = dice
        self.name = identifier(f"t{number}{dice.choice(TEXTS)}")
        self.key = dice.choice(["PRIMARY KEY"] * 3 + ["NOT NULL UNIQUE", "UNIQUE", "PRIMARY KEY DEFERRABLE", ""])
        self.columns = {"id": None}
        self.targets = ["id"] if self.key and "DEFERRABLE" not in self.key else []
        parts = [f"id int {self.key}"]
        partitioned = dice.random() < 0.25
        if not partitioned and dice.random() < 0.5:
            self.columns["u"] = None
            self.targets.append("u")
            parts.append(f"u int {dice.choice(['', 'NOT NULL'])} UNIQUE")
        for index in range(dice.randint(0, 4)):
            name, type = identifier(f"c{index}{dice.choice(TEXTS)}"), dice.choice(list(TYPES))
            self.columns[name] = type
            parts.append(f"{name} {type}")
        parents = [table for table in (*earlier, self) if table.targets]
        for index in range(dice.randint(0, 2) if parents else 0):
            parent = dice.choice(parents)
            self.columns[f"f{index}"] = None
            parts.append(
                f"f{index} int REFERENCES {parent.name} ({dice.choice(parent.targets)}) "
                f"ON DELETE {dice.choice(ACTIONS)} "
                f"ON UPDATE {dice.choice(ACTIONS)} {dice.choice(['', '', 'DEFERRABLE'])}"
            )
        parts += ["twice int GENERATED ALWAYS AS (id * 2) STORED"] * (dice.random() < 0.2)
        parts += ["serial int GENERATED ALWAYS AS IDENTITY"] * (dice.random() < 0.2)
        self.sql = f"CREATE TABLE {self.name} ({', '.join(parts)})"
        if partitioned:
            self.sql += f""" PARTITION BY RANGE (id); CREATE TABLE p{number} PARTITION OF {self.name} DEFAULT;
                CREATE TABLE q{number} PARTITION OF {self.name} FOR VALUES FROM (0) TO (4)"""

    def value(self, column):
        dice, type = self.dice, self.columns[column]
        if dice.random() < (0.3 if column.startswith("f") else 0.1):
            return "NULL"
        if type == "text" and dice.random() < 0.2:
            return "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n)"
        return literal(dice.choice(TYPES[type])) if type else str(dice.randrange(8))

    def insert(self):
        return (
            f"INSERT INTO {self.name} ({', '.join(self.columns)}) VALUES ({', '.join(map(self.value, self.columns))})"
        )

    def change(self):
        dice = self.dice
        a, b = dice.sample(range(8), 2)
        where = dice.choice([f"id = {a}", f"id = {a}", f"id % 2 = {a % 2}", "true"])
        column, number = dice.choice(list(self.columns)), dice.choice(self.targets or ["id"])
        swap = (
            f"UPDATE {self.name} SET {number} = {new} WHERE {number} = {old}" for old, new in ((a, 99), (b, a), (99, b))
        )
        return dice.choice(
            [
                self.insert(),
                self.insert(),
                f"UPDATE {self.name} SET {column} = {self.value(column)} WHERE {where}",
                f"UPDATE {self.name} SET {number} = {number} {dice.choice('+-')} 1 WHERE {where}",
                f"DELETE FROM {self.name} WHERE id = {a}",
                f"DELETE FROM {self.name} WHERE {where}",
                "; ".join(swap),
            ]
        )


def attempts(statements):
    """One block in which those that break a constraint are skipped."""
    tried = (f"BEGIN {each}; EXCEPTION WHEN integrity_constraint_violation THEN END;" for each in statements)
    return f"DO $block$ BEGIN {' '.join(tried)} END $block$"


@pytest.fixture(scope="module")
def db(wal_cluster):
    database = Database(wal_cluster)
    yield database
    database.admin("SELECT pg_drop_replication_slot(%s)", [source.slot_name(database.name)])
    database.drop()


def record(db, sql):
    """Runs it, and takes its images from the slot as the recorder does, but without waiting for one.

    Returns a function from the options of a Script to its statements.
    """
    with source.connect(db.admin_dsn) as catalog:
        catalog.execute("; ".join(f"SET {name} = '{value}'" for name, value in SESSION.items()))
        options = f"NULL, NULL, 'proto_version', '1', 'publication_names', '{source.PUBLICATION}'"
        read = f"SELECT data FROM pg_logical_slot_get_binary_changes('{source.slot_name(db.name)}', {options})"
        catalog.execute(read)
        db.run(sql)
        spool, relations = Spool(0), {}
        for (message,) in catalog.execute(read).fetchall():
            if message[:1] == b"R":
                relations[message[1:5]] = message
            elif message[0] in images.OPERATIONS:
                spool.add(message, relations[message[1:5]])
        notes = {str(oid): source.notes(catalog, oid) for oid in map(int.from_bytes, relations)}
    chunks = [images.pack(messages) for _, messages in spool.chunks()]

    def statements(**options):
        with closing(Script(**options)) as script:
            summary = {"id": "", "at": "", "agent": "", "obstacles": [], "cautions": []}
            script.transaction(summary, {"notes": notes, "database": db.name, "encoding": "UTF8"})
            for chunk in chunks:
                script.chunk(chunk)
            script.finish()
            return list(script.statements())

    return statements


def random_tables(db, dice):
    tables = []
    for number in range(dice.randint(2, 4)):
        tables.append(Table(dice, number, tables))
    db.run("; ".join(["DROP SCHEMA public CASCADE; CREATE SCHEMA public", CUSTOM, *(table.sql for table in tables)]))
    db.run(attempts(table.insert() for table in tables for _ in range(25)))
    set_up(db)
    return tables


def random_trigger(dice, number, tables):
    table, target = dice.choice(tables[:2]), dice.choice(tables)
    column = dice.choice(list(table.columns))
    events = " OR ".join(dice.sample(["INSERT", "UPDATE", "DELETE"], dice.choice([1, 1, 2, 3])))
    kind, time, how = dice.choice(
        [
            ("", "BEFORE", "FOR EACH ROW"),
            ("", "AFTER", "FOR EACH ROW"),
            ("", "AFTER", "FOR EACH STATEMENT"),
            ("CONSTRAINT", "AFTER", "INITIALLY DEFERRED FOR EACH ROW"),
        ]
    )
    # Before a row changes, a write could reach that row itself, which Postgres refuses.
    bodies = [f"IF TG_OP <> 'DELETE' THEN NEW.{column} = {table.value(column)}; END IF", "RETURN NULL", "NULL"]
    if time == "AFTER":
        undone = f"{target.change()}; RAISE check_violation"
        bodies = [target.change(), target.change(), target.insert(), f"UPDATE {target.name} SET id = id", undone]
    return f"""CREATE FUNCTION f{number}() RETURNS trigger LANGUAGE plpgsql AS $f$ BEGIN
            IF pg_trigger_depth() = 1 AND current_setting('busy.f{number}', true) IS DISTINCT FROM 'yes' THEN
                {f"SET LOCAL busy.f{number} = yes;" if kind else ""}
                BEGIN {dice.choice(bodies)}; EXCEPTION WHEN integrity_constraint_violation THEN END;
            END IF;
            IF TG_OP = 'DELETE' THEN RETURN OLD; END IF;
            RETURN NEW;
        END $f$;
        CREATE {kind} TRIGGER f{number} {time} {events} ON {table.name} {how} EXECUTE FUNCTION f{number}()"""


def refusal(execute, statements):
    """Runs them, and returns the error, if any."""
    try:
        for statement in statements:
            execute(statement.encode())
    except psycopg.Error as error:
        execute("ROLLBACK")
        return error
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_undo_restores_every_table_exactly(db, seed):
    dice = random.Random(seed)
    tables = random_tables(db, dice)
    history = []
    for _ in range(3):
        before = contents(db)
        history.append((before, record(db, attempts(dice.choice(tables).change() for _ in range(12)))()))
    assert contents(db) != history[0][0]
    with psycopg.connect(db.dsn, autocommit=True) as operator:
        operator.execute("; ".join(f"SET {name} = {value}" for name, value in HOSTILE.items()))
        for before, statements in reversed(history):
            for statement in statements:
                operator.execute(statement.encode())
            assert contents(db) == before


@pytest.mark.parametrize("seed", SEEDS)
def test_with_triggers_undo_restores_everything_or_changes_nothing(db, seed):
    dice = random.Random(seed)
    tables = random_tables(db, dice)
    db.run("; ".join(random_trigger(dice, number, tables) for number in range(dice.randint(2, 5))))
    everything = [
        name for (name,) in db.run("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace")
    ]
    for _ in range(3):
        before = contents(db)
        try:
            script = record(db, attempts(dice.choice(tables[:2]).change() for _ in range(dice.randint(2, 6))))
        except (psycopg.IntegrityError, psycopg.NotSupportedError):  # the triggers made the transaction itself fail
            continue
        committed = contents(db)
        with psycopg.connect(db.dsn, autocommit=True) as operator:
            error = refusal(operator.execute, script())
        assert contents(db) == (committed if error else before)
        if error:
            # It was right to refuse: left to go on, it would have failed or done damage.
            if not refusal(db.run, script(allow_writes=everything)[:-1]):
                assert contents(db) != before
                db.run("ROLLBACK")
            assert refusal(db.run, script(skip_triggers=True)) is None
            assert contents(db) == before
