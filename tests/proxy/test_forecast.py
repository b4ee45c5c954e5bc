"""A familiar transaction commits in the round trip that counts it. One that does more than it seems is still held."""

import pytest

from pginterlock.wire.frontend import Parse, Query, Sync
from tests.support.agent import counts, effects, rules
from tests.support.conversation import errors
from tests.support.database import eventually
from tests.support.lockstep import STYLES, Lockstep

pytestmark = pytest.mark.parametrize("style", STYLES)

SCHEMA = """
CREATE TABLE items (id int PRIMARY KEY, amount int); INSERT INTO items SELECT n, 0 FROM generate_series(1, 200) n;
CREATE TABLE parts (id int, used bool); INSERT INTO parts SELECT n, false FROM generate_series(1, 200) n
"""
ADD = "UPDATE items SET amount = amount + 1 WHERE id = {}"
TOTAL = "SELECT sum(amount) FROM items"


def only_on_seven(db, body, deferred=False):
    db.run(f"""{SCHEMA};
        CREATE FUNCTION react() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN NULL; END$$;
        CREATE CONSTRAINT TRIGGER react AFTER UPDATE ON items {"INITIALLY DEFERRED" * deferred}
            FOR EACH ROW WHEN (NEW.id = 7 AND pg_trigger_depth() = 0) EXECUTE FUNCTION react()""")


def warmed(proxy, db, style):
    """A client in autocommit that has added 3 to the total."""
    client = Lockstep(proxy.port, db, style)
    for number in (1, 2, 3):
        assert not errors(client.run(ADD, number))
    return client


def recorded(proxy, db, count):
    """The changes of each commit, oldest first."""
    found = eventually(
        lambda: len(kept := proxy.get("record/entries", agent=db.name, kind="commit", limit=50)) >= count and kept
    )
    return [{change["table"]: change["rows"] for change in entry["changes"]} for entry in reversed(found)]


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize(
    ("body", "change", "rows"),
    [
        ("UPDATE parts SET used = true", ("public.parts", "update"), 200),
        ("UPDATE items SET amount = 50", ("public.items", "update"), 201),
        ("DELETE FROM items WHERE id > 7", ("public.items", "delete"), 193),
    ],
    ids=["another-table", "the-same-table", "another-operation"],
)
def test_a_trigger_that_fires_only_sometimes_is_held(wrapping, db, style, body, change, rows, deferred):
    only_on_seven(db, body, deferred)
    with warmed(wrapping, db, style) as client:
        assert (errors(client.run(ADD, 7)), client.status()) == (["55000"], b"I")
        assert db.run(f"SELECT ({TOTAL}), (SELECT count(*) FROM items), bool_or(used) FROM parts") == [(3, 200, False)]
        assert counts(wrapping.approve(db))[change] == (rows, "measured")
        assert not errors(client.run(ADD, 7))
    assert recorded(wrapping, db, 4)[3][change[0]] in (rows, 1)
    assert db.value("SELECT amount FROM items WHERE id = 7") > 0


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize(
    ("body", "effect"),
    [
        ("TRUNCATE parts", "truncate public.parts"),
        ("DROP TABLE parts", "drop public.parts"),
        ("ALTER TABLE parts DROP used", "drop public.parts.used"),
    ],
)
def test_a_ticket_names_what_a_trigger_did_to_the_schema(wrapping, db, style, body, effect, deferred):
    only_on_seven(db, body, deferred)
    with warmed(wrapping, db, style) as client:
        assert errors(client.run(ADD, 7)) == ["55000"]
    assert (db.value(TOTAL), db.value("SELECT count(used) FROM parts")) == (3, 200)
    ticket = wrapping.approve(db)
    assert (set(effects(ticket)), "unknown-rows" in rules(ticket)) == ({effect}, False)


def test_a_trigger_is_watched_where_ts_stat_is_revoked(wrapping, db, style):
    only_on_seven(db, "DROP TABLE parts")
    db.admin("REVOKE EXECUTE ON FUNCTION ts_stat(text) FROM PUBLIC")
    with warmed(wrapping, db, style) as client:
        assert errors(client.run(ADD, 7)) == ["55000"]
    assert (set(effects(wrapping.approve(db))), db.value(TOTAL)) == ({"drop public.parts"}, 3)


@pytest.mark.parametrize("failing", ["INSERT INTO items VALUES (1, 0)", "UPDATE items SET amount = 1 / 0 WHERE id = 1"])
def test_a_trigger_is_still_watched_after_a_write_that_was_taken_back(wrapping, db, style, failing):
    only_on_seven(db, "DROP TABLE parts")
    with warmed(wrapping, db, style) as client:
        calls = ["BEGIN", "SAVEPOINT a", failing, "ROLLBACK TO a", ADD.format(7), "COMMIT"]
        assert [bool(errors(client.run(sql))) for sql in calls] == [False, False, True, False, False, True]
    assert set(effects(wrapping.approve(db))) == {"drop public.parts"}


def unwatched(db, ddl):
    """An insert into `quiet`, or reading a value of `checked`, runs it with no portal bound."""
    db.run(f"""
        ALTER TABLE parts ENABLE ROW LEVEL SECURITY;
        CREATE FUNCTION act() RETURNS int LANGUAGE plpgsql AS 'BEGIN {ddl}; RETURN 1; END';
        CREATE TABLE quiet (n int DEFAULT act()); CREATE DOMAIN checked AS int CHECK (act() = 1)""")
    return "INSERT INTO quiet DEFAULT VALUES"


@pytest.mark.parametrize("at_parse", [False, True])
@pytest.mark.parametrize(
    "then",
    [
        [ADD.format(7)],
        ["SAVEPOINT a", ADD.format(8), "ROLLBACK TO a"],
        [ADD.format(8), "SAVEPOINT a", "ROLLBACK TO a"],
        ["SAVEPOINT a", "DO 'BEGIN NULL; END'", "ROLLBACK TO a"],
    ],
    ids=["the-same-row", "taken-back", "savepoint-after", "block-taken-back"],
)
def test_later_code_does_not_cover_up_what_unwatched_code_did(wrapping, db, style, then, at_parse):
    only_on_seven(db, "ALTER TABLE parts SET (fillfactor = 90)")
    insert = unwatched(db, "ALTER TABLE parts DISABLE ROW LEVEL SECURITY")
    with warmed(wrapping, db, style) as client:
        assert not errors(client.run("BEGIN"))
        client.send(*([Parse(b"", b"SELECT '{1}'::checked[]"), Sync()] if at_parse else [Query(insert.encode())]))
        assert not errors(client.until())
        assert [errors(client.run(sql)) for sql in (*then, "COMMIT")] == [[]] * len(then) + [["55000"]]
    assert "unknown-rows" in rules(wrapping.approve(db))
    assert db.value("SELECT relrowsecurity FROM pg_class WHERE relname = 'parts'")


def test_what_unwatched_code_added_does_not_blur_what_a_trigger_drops(wrapping, db, style):
    only_on_seven(db, "DROP TABLE parts")
    insert = unwatched(db, "CREATE TABLE more (n int)")
    with warmed(wrapping, db, style) as client:
        assert [errors(client.run(sql)) for sql in ("BEGIN", insert, ADD.format(7), "COMMIT")][-1] == ["55000"]
    assert set(effects(wrapping.approve(db))) == {"drop public.parts"}


@pytest.mark.parametrize("deferred", [False, True])
def test_a_small_surprise_commits_once_and_is_recorded_whole(wrapping, db, style, deferred):
    only_on_seven(db, "INSERT INTO parts VALUES (0, true)", deferred)
    with warmed(wrapping, db, style) as client:
        assert [errors(client.run(ADD, number)) for number in (7, 8)] == [[], []]
    assert recorded(wrapping, db, 5)[3:] == [{"public.items": 1, "public.parts": 1}, {"public.items": 1}]
    assert (db.value(TOTAL), db.value("SELECT count(*) FROM parts")) == (5, 201)


def test_a_cascade_that_the_proxy_has_not_seen_is_held(wrapping, db, style):
    db.run(SCHEMA)
    with Lockstep(wrapping.port, db, style) as client:
        for number in (1, 2, 3):
            assert not errors(client.run("DELETE FROM items WHERE id = {}", number))
        db.run("UPDATE parts SET id = 7; ALTER TABLE parts ADD FOREIGN KEY (id) REFERENCES items ON DELETE CASCADE")
        assert errors(client.run("DELETE FROM items WHERE id = {}", 7)) == ["55000"]
    assert db.value("SELECT count(*) FROM parts") == 200


def test_a_write_that_finds_no_row_spends_no_budget(shared_proxy, db, style):
    rules = "rules: [{id: five, when: budget.rows > 5, action: hold, message: Enough.}]"
    proxy = shared_proxy(rules=rules, transactions="wrap")
    db.run(SCHEMA)
    with warmed(proxy, db, style) as client:
        answers = [errors(client.run(ADD, number)) for number in (900, 901, 902, 4, 5, 903, 6)]
    assert answers == [[]] * 6 + [["55000"]]
    one = {"public.items": 1}
    assert (db.value(TOTAL), recorded(proxy, db, 9)) == (5, [one, one, one, {}, {}, {}, one, one, {}])


def test_a_rule_about_one_total_of_the_budget_is_not_passed_over(shared_proxy, db, style):
    rules = "rules: [{id: twenty, when: budget.rows == 20, action: hold, message: Just that.}]"
    db.run(SCHEMA)
    with warmed(shared_proxy(rules=rules, transactions="wrap"), db, style) as client:
        assert [errors(client.run(ADD, 1)) for _ in range(17)] == [[]] * 16 + [["55000"]]
    assert db.value(TOTAL) == 19
