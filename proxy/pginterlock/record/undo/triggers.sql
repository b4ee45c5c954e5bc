-- Triggers and rules: switching them off, and naming the one that spoiled an attempt.

-- A cascade runs a statement on the table that refers, even for no rows, so that table's statement triggers are included.
CREATE OR REPLACE FUNCTION pg_temp.interlock_switch_triggers_off() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    switch record;
BEGIN
    FOR switch IN
        SELECT 'TRIGGER' AS kind, tgrelid::regclass AS rel, tgname AS name, tgenabled AS enabled FROM pg_trigger
        WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') AND (tgrelid IN (SELECT rel FROM pg_temp.interlock_tables)
            OR tgtype & 1 = 0 AND tgrelid IN (
                SELECT child FROM pg_temp.interlock_tables t, pg_temp.interlock_keys(t) JOIN pg_class ON oid = child
                WHERE (on_delete OR on_update) AND pg_has_role(relowner, 'USAGE')))
        UNION ALL
        SELECT 'RULE', rel, rulename, ev_enabled FROM pg_rewrite JOIN pg_temp.interlock_tables ON rel = ev_class
        WHERE ev_enabled IN ('O', 'A')
    LOOP
        EXECUTE format('ALTER TABLE ONLY %s DISABLE %s %I', switch.rel, switch.kind, switch.name);
        INSERT INTO pg_temp.interlock_afterwards VALUES (format('ALTER TABLE ONLY %s ENABLE %s %s %I', switch.rel,
            CASE switch.enabled WHEN 'A' THEN 'ALWAYS' END, switch.kind, switch.name));
    END LOOP;
END $$;

-- Names the trigger or rule that changed a table. Postgres does not say, so of those that fired, this prefers any whose
-- source writes to the table, or to one that cascades to it. With `planned`, the rows are the undo's own, which a BEFORE
-- trigger changes without writing.
CREATE OR REPLACE FUNCTION pg_temp.interlock_culprit(victim regclass, planned bool) RETURNS text LANGUAGE sql AS $$
    WITH RECURSIVE causes (oid) AS (
        SELECT victim::oid UNION SELECT pg_partition_root(victim)
        UNION SELECT confrelid FROM pg_constraint JOIN causes ON causes.oid = conrelid
              WHERE confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')
    ), names (name) AS (
        SELECT relname::text FROM pg_class JOIN causes USING (oid)
        UNION SELECT (parse_ident(name))[2] FROM pg_temp.interlock_defined WHERE rel = victim  -- it may have been dropped
    ), code AS (
        SELECT 'trigger' AS kind, tgname AS name, tgrelid AS rel, tgtype::int AS events, tgtype & 1 = 0 AS per_statement,
               tgtype & 3 = 3 AS replaces, prosrc AS source
        FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE NOT tgisinternal AND tgenabled IN ('O', 'A')
        UNION ALL
        SELECT 'rule', rulename, ev_class, CASE ev_type WHEN '3' THEN 4 WHEN '4' THEN 8 ELSE 16 END, true, is_instead,
               pg_get_ruledef(oid)
        FROM pg_rewrite WHERE ev_type <> '1' AND ev_enabled IN ('O', 'A')
    ), written AS MATERIALIZED (SELECT * FROM pg_temp.interlock_written()
    ), judged AS (
        SELECT *, EXISTS (SELECT FROM written w WHERE w.rel = code.rel AND w.event & events > 0) AS fired,
               (planned AND replaces AND rel = victim) OR EXISTS (
                   SELECT FROM names WHERE source ~* (
                       '\m(into|update|delete\s+from|truncate|table)\s+(only\s+)?(\S+\.)?"?'
                       || regexp_replace(names.name, '\W', '.', 'g') || '(\W|$)')) AS writes
        FROM code WHERE rel IN (SELECT unnest(pg_temp.interlock_locked('RowExclusiveLock')))
    )
    SELECT string_agg(format('%s %I on %s', kind, name, rel::regclass), ' or ' ORDER BY name, rel)
    FROM (SELECT *, rank() OVER (ORDER BY writes DESC, fired DESC) AS place FROM judged WHERE fired OR per_statement) ranked
    WHERE place = 1
$$;

-- The end of a message about planned rows that did not come out as planned.
CREATE OR REPLACE FUNCTION pg_temp.interlock_blame(victim regclass) RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(', because of ' || pg_temp.interlock_culprit(victim, true)
        || '. Nothing was changed. Run interlock undo again with --skip-triggers.', '. Nothing was changed.')
$$;
