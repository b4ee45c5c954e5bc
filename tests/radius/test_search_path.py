"""The probes run under the agent's search_path, where any unqualified name could be the agent's own."""

from pginterlock.radius.alter import resolve_harms
from tests.radius.agent import TIMEOUT

TABLES = """
    CREATE DOMAIN label AS text;
    CREATE TABLE a (id int PRIMARY KEY, v varchar(5), l label) PARTITION BY RANGE (id);
    CREATE TABLE a1 PARTITION OF a DEFAULT;
    CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a ON DELETE CASCADE, b int REFERENCES b ON DELETE CASCADE);
    CREATE TABLE c (id int); CREATE TABLE heir () INHERITS (c); CREATE MATERIALIZED VIEW m AS TABLE c;
    INSERT INTO a VALUES (1, 'x'), (2, 'y'); INSERT INTO b VALUES (1, 1, NULL), (2, 2, 1); INSERT INTO heir VALUES (1)
"""

# Each shadow fails when it is used.
SHADOWS = """
DO $$ DECLARE found record; BEGIN
    FOR found IN
        SELECT oprname, oprleft::regtype AS l, oprright::regtype AS r, oprresult::regtype AS result FROM pg_operator
        WHERE oprname IN ('=', '<>', '<', '>', '>=', '+') AND oprnamespace = 11 AND ARRAY[oprleft, oprright]
            <@ '{oid,name,text,int2,int4,int8,\\"char\\",tid,bool}'::regtype[]::oid[]
    LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION trap_%s(%s, %s) RETURNS %s LANGUAGE plpgsql AS %L',
            found.result::oid, found.l, found.r, found.result, 'BEGIN RAISE EXCEPTION ''shadow''; END');
        EXECUTE format('CREATE OPERATOR %s (FUNCTION = trap_%s, LEFTARG = %s, RIGHTARG = %s)',
            found.oprname, found.result::oid, found.l, found.r);
    END LOOP;
END $$;
CREATE AGGREGATE count(*) (SFUNC = int8dec, STYPE = int8, INITCOND = 0);
CREATE FUNCTION "left"(text, int) RETURNS text RETURN 'shadow';
CREATE FUNCTION unnest(oid[]) RETURNS oid RETURN 0;
CREATE FUNCTION age(xid) RETURNS int RETURN -1;
CREATE TABLE text (); CREATE TABLE oid (); CREATE TABLE name (); CREATE TABLE int4 ();
CREATE TABLE pg_class (); CREATE TABLE pg_type (); CREATE TABLE pg_constraint ();
"""


async def findings(agent):
    found = []
    for sql in (
        "DELETE FROM a",
        "DELETE FROM b WHERE b IS NULL",
        "DELETE FROM c",
        "UPDATE a SET v = 'z'",
        "TRUNCATE a CASCADE",
        "REINDEX INDEX b_pkey",
        f"DROP SCHEMA {agent.schema}_other CASCADE",
        "VACUUM a",
    ):
        counts = await agent.confirm(sql)
        found.append(await agent.gather(sql, counts=counts))
    statement, catalog = await agent.read("ALTER TABLE a ALTER v TYPE varchar, ALTER l TYPE varchar, ADD m label")
    view = await agent.relation("m")
    return (
        found,
        await resolve_harms(agent.backend, statement.facts, catalog, timeout=TIMEOUT),
        set(view.reads.values()),
    )


async def test_shadowed_operators_functions_types_and_catalogs_change_nothing(agent):
    await agent.run(f"{TABLES}; CREATE SCHEMA {agent.schema}_other; CREATE TABLE {agent.schema}_other.t ()")
    await agent.run(f"BEGIN; {SHADOWS}")
    await agent.run(f"SET search_path = pg_catalog, {agent.schema}")
    plain = await findings(agent)
    await agent.run(f"SET search_path = {agent.schema}, pg_catalog")
    assert await findings(agent) == plain
    assert agent.rows(plain[0][0].counts) == {"a delete": 2, "b delete": 2}
