"""A write to all of a small table is held, whatever the statistics say, and rows that no counter sees still count."""

import pytest

from tests.support.agent import counts, held, in_block, refused, rules, transaction, verdict

STAFF = """
CREATE TABLE staff (id int PRIMARY KEY, pay int) WITH (autovacuum_enabled = false);
INSERT INTO staff SELECT n, 0 FROM generate_series(1, 60) n;
CREATE TABLE leavers (staff int); INSERT INTO leavers VALUES (3)
"""
LEFT = "SELECT count(*) FROM staff WHERE pay = 0"


@pytest.fixture
def shop(db):
    db.run(STAFF)
    return db


def each(first, last, sql="UPDATE staff SET pay = pay + 1 WHERE id = {}"):
    return [sql.format(number) for number in range(first, last + 1)]


@pytest.mark.parametrize("statistics", ["SELECT", "ANALYZE"])
def test_nearly_every_row_is_held_however_it_is_reached(agent, shop, proxy, statistics):
    shop.run(statistics)
    for statements in (
        ["DELETE FROM staff WHERE id > 0"],
        ["DELETE FROM staff WHERE id IN (SELECT id FROM leavers)"],
        ["UPDATE staff SET pay = 1 FROM leavers WHERE leavers.staff = 3"],
        ["UPDATE staff SET pay = 1 WHERE id <= 48"],
        ["DELETE FROM staff WHERE id <= 30", "DELETE FROM staff WHERE id <= 50"],
        [*each(1, 55), "UPDATE staff SET pay = 1 WHERE id + 0 = 56"],
        [in_block("DELETE FROM staff")],
        [in_block("INSERT INTO staff SELECT generate_series(61, 900)", "DELETE FROM staff WHERE id <= 60")],
        [
            "SAVEPOINT a",
            "INSERT INTO staff SELECT generate_series(61, 900)",
            "ROLLBACK TO a",
            in_block("DELETE FROM staff"),
        ],
    ):
        assert verdict(agent, transaction(*statements)) == {"whole-table"}, statements
    assert shop.value(LEFT) == 60


def test_a_list_of_nearly_every_key_is_held_before_it_runs(agent, shop):
    def listing(last):
        return f"BEGIN; DELETE FROM staff WHERE id IN ({', '.join(map(str, range(1, last + 1)))})"

    assert "rule whole-table" in held(agent, listing(50))
    agent.execute(f"ROLLBACK; {listing(9)}; COMMIT")
    assert shop.value(LEFT) == 51


def test_less_than_that_passes(agent, shop):
    shop.run("CREATE TABLE nine AS SELECT generate_series(1, 9) n; CREATE TABLE queue (n int)")
    shop.run("CREATE TABLE schema_migrations AS SELECT generate_series(1, 20) version")
    for statements in (
        ["UPDATE staff SET pay = 1 WHERE id <= 47"],
        ["UPDATE nine SET n = n + 1 WHERE n > 0"] * 2,
        ["UPDATE staff SET pay = pay + 1 WHERE id = 1"] * 70,
        ["INSERT INTO queue SELECT generate_series(1, 50)", "DELETE FROM queue WHERE n > 0"],
        ["INSERT INTO staff SELECT generate_series(61, 120), 1", in_block("DELETE FROM staff WHERE id > 60")],
        ["DELETE FROM schema_migrations WHERE version > 0"],
    ):
        assert verdict(agent, transaction(*statements)) == set(), statements
    assert shop.value(LEFT) == 13


def test_one_approval_is_enough(agent, shop, proxy):
    sql = transaction("DELETE FROM staff WHERE id > 0")
    assert "60 of 60 rows" in held(agent, sql)
    proxy.approve(shop)
    agent.execute(sql)
    assert shop.value(LEFT) == 0


@pytest.mark.parametrize("send", [str, in_block], ids=["bare", "block"])
def test_stale_statistics_neither_trigger_it_nor_hide_it(agent, shop, proxy, send):
    shop.run("ANALYZE staff; INSERT INTO staff SELECT generate_series(61, 5000), 0")
    agent.execute(transaction(send("UPDATE staff SET pay = 1 WHERE id <= 60")))
    shop.run("DELETE FROM staff WHERE id > 60")
    shop.admin("UPDATE pg_class SET reltuples = 300000 WHERE relname = 'staff'")
    assert "60 of 60 rows" in held(agent, transaction(send("DELETE FROM staff WHERE id > 0")))


def test_stale_statistics_do_not_hide_it_behind_new_rows_or_few_privileges(agent, shop):
    shop.admin("SELECT pg_stat_reset(); UPDATE pg_class SET reltuples = 300000 WHERE relname = 'staff'")
    refill = in_block("DELETE FROM staff", "INSERT INTO staff SELECT generate_series(1, 1501)")
    assert verdict(agent, transaction(refill)) == {"whole-table"}
    shop.run("REVOKE SELECT ON staff FROM CURRENT_USER; GRANT SELECT (id) ON staff TO CURRENT_USER")
    assert verdict(agent, transaction("DELETE FROM staff WHERE id > 0")) == {"whole-table"}
    assert shop.admin(LEFT) == [(60,)]


def test_a_warm_write_is_held_once_its_table_has_shrunk(wrapping, shop):
    shop.run("INSERT INTO staff SELECT generate_series(61, 5000), 0; ANALYZE")
    with wrapping.connect(shop) as agent:
        for sql in ("UPDATE staff SET pay = pay WHERE id + 0 <= 12", transaction(*each(1, 12))):
            for _ in range(3):
                agent.execute(sql)
        shop.run("DELETE FROM staff WHERE id > 12")
        for sql in ("UPDATE staff SET pay = pay WHERE id + 0 <= 12", transaction(*each(1, 12))):
            assert verdict(agent, sql) == {"whole-table"}


def test_a_large_table_is_not_scanned_for_it(agent, shop):
    shop.run("INSERT INTO staff SELECT generate_series(61, 50000), 0; ANALYZE")
    read = "SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'staff'"
    shop.run("SELECT pg_stat_force_next_flush()")
    before = shop.value(read)
    agent.execute(transaction("UPDATE staff SET pay = 1 WHERE id <= 50"))
    agent.execute(transaction(in_block("UPDATE staff SET pay = 2 WHERE id <= 50")))
    assert 0 < shop.value(read) - before <= 2000


def test_row_security_does_not_make_a_tenants_rows_the_whole_table(agent, shop):
    shop.run("""ANALYZE; CREATE POLICY own ON staff USING (id <= 12);
        ALTER TABLE staff ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    agent.execute(transaction("UPDATE staff SET pay = 1 WHERE id > 0"))
    assert shop.admin(LEFT) == [(48,)]


def test_inserts_have_a_budget_of_their_own(agent, shop, proxy):
    batch = "INSERT INTO leavers SELECT generate_series(1, 10000)"
    agent.execute(f"BEGIN; {batch}; ROLLBACK")
    for _ in range(10):
        agent.execute(transaction(batch))
    assert verdict(agent, transaction(batch)) == {"insert-budget"}
    agent.execute(transaction("DELETE FROM staff WHERE id = 1"))
    proxy.approve(shop)
    agent.execute(transaction(batch))
    assert shop.value("SELECT count(*) FROM leavers") == 110_001


CHUNKS = """
CREATE TABLE metrics (n int); CREATE TABLE chunk_1 () INHERITS (metrics); CREATE TABLE chunk_2 () INHERITS (metrics);
INSERT INTO chunk_1 SELECT generate_series(1, 500); INSERT INTO chunk_2 SELECT generate_series(1, 500);
CREATE FUNCTION prune(most int) RETURNS void LANGUAGE plpgsql AS 'BEGIN DELETE FROM chunk_1 WHERE n <= most; END'
"""


def test_children_count_under_their_root(agent, shop, proxy):
    shop.run(CHUNKS)
    for sql in (
        transaction("DELETE FROM metrics WHERE n <= 60"),
        transaction("SELECT prune(120)", "DELETE FROM chunk_2 WHERE n <= 120"),
    ):
        before = shop.value("SELECT count(*) FROM metrics")
        held(agent, sql)
        assert {table for table, _ in counts(proxy.approve(shop))} == {"public.metrics"}
        if verdict(agent, sql):
            proxy.approve(shop)
            agent.execute(sql)
        assert shop.value("SELECT count(*) FROM metrics") == before - 120


def test_a_rule_may_name_the_root_or_the_child(shared_proxy, shop):
    shop.run(f"{CHUNKS}; CREATE TABLE logs (n int); CREATE TABLE kept () INHERITS (logs); INSERT INTO kept VALUES (1)")
    when = """stmt.kind == "delete" && rows > 0 && ("public.metrics" in stmt.tables || "public.kept" in stmt.tables)"""
    with shared_proxy(rules=f"rules: [{{id: keep, when: '{when}', action: deny, message: No.}}]").connect(
        shop
    ) as agent:
        for sql in ("SELECT prune(1)", "DELETE FROM chunk_2 WHERE n = 1", "DELETE FROM logs WHERE n = 1"):
            assert "rule keep" in refused(agent, transaction(sql), sqlstate="42501")
    assert shop.value("SELECT count(*) FROM metrics") == 1000


def test_a_command_tag_counts_where_it_says_more_than_the_counters(agent, shop, proxy):
    """The rule sends the rows to a temporary table, where they are not counted, as an extension might to a shard."""
    shop.run("CREATE TABLE outside AS SELECT 1 n")
    agent.execute("CREATE TEMP TABLE shard AS SELECT generate_series(1, 5000) n")
    schema = agent.execute("SELECT pg_my_temp_schema()::regnamespace::text").fetchone()[0]
    shop.admin(f"CREATE RULE away AS ON DELETE TO outside DO INSTEAD DELETE FROM {schema}.shard WHERE n > 10")
    assert "many-rows" in verdict(agent, transaction("DELETE FROM outside WHERE n = 1"))
    assert counts(proxy.ticket(shop)) == {("public.outside", "delete"): (4990, "measured")}
    assert agent.execute("SELECT count(*) FROM shard").fetchone() == (5000,)


@pytest.mark.parametrize(
    "stand_in",
    [
        "CREATE TABLE pg_dist_partition (logicalrelid regclass); INSERT INTO pg_dist_partition VALUES ('public.staff');"
        "GRANT SELECT ON pg_dist_partition TO public",
        "CREATE ACCESS METHOD columnar TYPE TABLE HANDLER heap_tableam_handler;"
        "ALTER TABLE staff SET ACCESS METHOD columnar",
    ],
    ids=["distributed", "access method"],
)
def test_a_table_that_the_counters_cannot_see_is_an_unknown_count(agent, shop, proxy, stand_in):
    shop.admin(stand_in)
    shop.run("""
        CREATE FUNCTION hide() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN DELETE FROM staff WHERE false; RETURN NULL; END';
        CREATE TRIGGER hide AFTER UPDATE ON leavers EXECUTE FUNCTION hide()""")
    for _ in range(3):
        agent.execute(transaction("INSERT INTO leavers VALUES (1)", "SELECT count(*) FROM staff"))
    assert "unknown-rows" in verdict(agent, transaction("UPDATE leavers SET staff = 4 WHERE staff = 3"))
    proxy.post(f"tickets/{proxy.ticket(shop)['id']}/reject", reason="no")
    sql = transaction("DELETE FROM staff WHERE id = 1")
    held(agent, sql)
    ticket = proxy.approve(shop)
    assert "unknown-rows" in rules(ticket) and counts(ticket) == {("public.staff", "delete"): (None, "measured")}
    agent.execute(sql)
    assert shop.value(LEFT) == 59


@pytest.mark.parametrize("sql", ["DELETE FROM staff WHERE id = 1", "INSERT INTO staff VALUES (99, 0)"])
@pytest.mark.parametrize(("size", "stopped"), [(50, {"large"}), (70, set())])
@pytest.mark.parametrize("partitioned", [False, True])
def test_a_rule_that_only_estimate_can_ask_has_the_size(shared_proxy, shop, sql, size, stopped, partitioned):
    if partitioned:
        shop.run("""ALTER TABLE staff RENAME TO everyone;
            CREATE TABLE staff (id int PRIMARY KEY, pay int) PARTITION BY RANGE (id);
            ALTER TABLE staff ATTACH PARTITION everyone DEFAULT""")
    when = f"size(stmt.operations) > 0 && table_rows > {size}"
    proxy = shared_proxy(rules=f"rules: [{{id: large, when: '{when}', action: hold, message: Ask.}}]")
    with proxy.connect(shop) as agent:
        assert verdict(agent, transaction(sql)) == stopped
    assert (shop.value(LEFT) == 60) == bool(stopped)
