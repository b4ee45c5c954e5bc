-- The undo's measure of itself: did anything change besides the rows of its plan?
--
-- The backend's own counters say which tables were written more than the undo's statements account for. They also count
-- an update that changes nothing, a second change to a planned row, and a subtransaction that was rolled back. So such a
-- table is then compared with itself as it was before.

-- Rows written by table and operation, which is numbered as in pg_trigger.tgtype. Large objects are rows of two catalogs.
CREATE OR REPLACE FUNCTION pg_temp.interlock_counters() RETURNS TABLE (rel regclass, event int, n bigint) LANGUAGE sql AS $$
    SELECT oid::regclass, event, n FROM pg_class, LATERAL (VALUES (4, pg_stat_get_xact_tuples_inserted(oid)),
        (8, pg_stat_get_xact_tuples_deleted(oid)), (16, pg_stat_get_xact_tuples_updated(oid))) c (event, n)
    WHERE relkind = 'r' AND relpersistence <> 't' AND n > 0
      AND (oid >= 16384 OR oid IN ('pg_largeobject'::regclass, 'pg_largeobject_metadata'::regclass))
$$;

-- What was written or tried since the attempt began. `extra` is the rows that the undo's own statements did not write.
CREATE OR REPLACE FUNCTION pg_temp.interlock_written() RETURNS TABLE (rel regclass, event int, extra bigint)
LANGUAGE sql AS $$
    SELECT rel, event, sum(n - own)::bigint
    FROM (SELECT *, 0 AS own FROM pg_temp.interlock_counters()
          UNION ALL SELECT rel, event, -earlier, own FROM pg_temp.interlock_counted) c
    GROUP BY rel, event HAVING sum(n) <> 0 OR bool_or(n = 0)
$$;

CREATE OR REPLACE FUNCTION pg_temp.interlock_locked(lock_mode text) RETURNS oid[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode = lock_mode)
$$;

-- A table's name as the record gives it, which for a partition is that of its root, with and without the schema.
CREATE OR REPLACE FUNCTION pg_temp.interlock_names(rel regclass) RETURNS text[] LANGUAGE sql AS $$
    SELECT ARRAY[nspname || '.' || relname, relname] FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = coalesce(pg_partition_root(rel), rel)
$$;

-- The tables that may have changed outside the plan. `counted` is what the counters show of that, in words.
CREATE OR REPLACE FUNCTION pg_temp.interlock_suspects() RETURNS TABLE (rel regclass, counted text, readable bool)
LANGUAGE sql AS $$
    WITH extra AS (
        SELECT rel, string_agg(format('%s %s', CASE event WHEN 4 THEN 'insert' WHEN 8 THEN 'delete' ELSE 'update' END, extra),
                               ', ' ORDER BY event) AS counted
        FROM pg_temp.interlock_written() WHERE extra > 0 GROUP BY rel
    ), uncounted AS (
        SELECT oid FROM pg_class WHERE oid IN (SELECT unnest(pg_temp.interlock_locked('RowExclusiveLock')))
            AND (relkind = 'f' OR relkind = 'r' AND relpersistence <> 't' AND NOT current_setting('track_counts')::bool)
        UNION  -- Without a key, a row that a BEFORE trigger has altered can hide behind an equal one that was there already.
        SELECT rel FROM pg_temp.interlock_tables JOIN pg_trigger ON tgrelid = rel WHERE key = '{}' AND tgtype & 3 = 3
    )
    SELECT c.oid::regclass, counted, relkind = 'r' AND c.oid >= 16384 AND has_table_privilege(c.oid, 'SELECT')
           AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(c.oid)
    FROM extra FULL JOIN uncounted u ON u.oid = rel JOIN pg_class c ON c.oid = coalesce(rel, u.oid) ORDER BY relname
$$;

-- True of a visible row that this transaction wrote: only such a row's xmin can be in progress. A frozen row keeps an
-- xmin that may seem to lie ahead, hence the bound.
CREATE OR REPLACE FUNCTION pg_temp.interlock_ours(writer xid) RETURNS bool LANGUAGE sql AS $$
    SELECT CASE WHEN age(writer) > 0 THEN false
        WHEN (pg_current_xact_id()::text::bigint - age(writer))::text::xid8 < pg_snapshot_xmax(pg_current_snapshot())
            THEN pg_xact_status((pg_current_xact_id()::text::bigint - age(writer))::text::xid8) = 'in progress'
        ELSE age(writer) > -1000000 END
$$;

-- Of the rows at these places, those that the undo replaced or deleted. Others may have committed meanwhile: a row that
-- leads on to a version of theirs is left out, and so is a deleted one if only the plan deleted from this table.
CREATE OR REPLACE FUNCTION pg_temp.interlock_gone(target regclass, places tid[]) RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    gone tid[];
BEGIN
    EXECUTE format('SELECT array_agg(place) FROM unnest($1) place
                    WHERE NOT EXISTS (SELECT FROM ONLY %s t WHERE t.ctid = place)', target) INTO gone USING places;
    EXECUTE format('WITH followed AS MATERIALIZED (SELECT place, currtid2(%1$L, place) AS latest FROM unnest($1) place)
                    SELECT array_agg(place) FROM followed LEFT JOIN pg_temp.interlock_found f ON f.rel = $3 AND f.tid = place
                    WHERE coalesce((SELECT pg_temp.interlock_ours(t.xmin) FROM ONLY %1$s t WHERE t.ctid = latest),
                                   $2 OR f.tid IS NOT NULL)', target)
    INTO gone USING gone, NOT current_setting('track_counts')::bool
        OR EXISTS (SELECT FROM pg_temp.interlock_written() WHERE rel = target AND event = 8 AND extra > 0), target;
    RETURN gone;
END $$;

-- A select list for a row `s`: all of it, and all but the times that a trigger may stamp on a planned row.
CREATE OR REPLACE FUNCTION pg_temp.interlock_compared(target regclass) RETURNS text LANGUAGE sql AS $$
    SELECT format('%s AS whole, %s AS firm', pg_temp.interlock_image('s', columns), pg_temp.interlock_image('s', ARRAY(
        SELECT name FROM unnest(columns) name WHERE NOT EXISTS (
            SELECT FROM pg_temp.interlock_tables t WHERE rel = target AND name = ANY (pg_temp.interlock_stamps(t))))))
    FROM pg_temp.interlock_columns(target) columns
$$;

-- STABLE functions see the database as the calling statement began, whatever that statement has changed since.
CREATE OR REPLACE FUNCTION pg_temp.interlock_earlier_rows(target regclass) RETURNS TABLE (whole text, firm text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    places tid[];
BEGIN
    EXECUTE format($q$SELECT array_agg(ctid) FROM ONLY %s WHERE xmax <> '0'$q$, target) INTO places;
    RETURN QUERY EXECUTE format('SELECT %s FROM ONLY %s s WHERE s.ctid = ANY ($1)',
                                pg_temp.interlock_compared(target), target) USING pg_temp.interlock_gone(target, places);
END $$;

-- TRUNCATE and DDL count no rows, and show here instead.
CREATE OR REPLACE FUNCTION pg_temp.interlock_definitions(tables oid[]) RETURNS TABLE (rel oid, name text, definition text)
LANGUAGE sql STABLE AS $$
    SELECT oid, format('%s.%I', relnamespace::regnamespace, relname), ROW(relfilenode, relispartition, ARRAY(
        SELECT ROW(attname, atttypid) FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum))::text
    FROM pg_class c WHERE oid = ANY (tables) AND relkind IN ('r', 'p') AND relpersistence <> 't'
$$;

-- Makes one attempt, and keeps in `interlock_earlier` what it replaced in each suspect table. That takes one statement,
-- in which the STABLE functions read the past once the volatile ones have run.
CREATE OR REPLACE FUNCTION pg_temp.interlock_watch(way text, skip_triggers bool, allowed text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pg_temp.interlock_counted SELECT *, 0 FROM pg_temp.interlock_counters();
    WITH attempt AS MATERIALIZED (SELECT pg_temp.interlock_attempt(way, skip_triggers)),
    suspects AS MATERIALIZED (SELECT (pg_temp.interlock_suspects()).* FROM attempt),
    locked AS MATERIALIZED (SELECT pg_temp.interlock_locked('AccessExclusiveLock') AS tables FROM attempt),
    kept AS (INSERT INTO pg_temp.interlock_defined SELECT d.* FROM locked, pg_temp.interlock_definitions(tables) d)
    INSERT INTO pg_temp.interlock_earlier SELECT rel, e.*
    FROM (SELECT rel FROM suspects WHERE readable AND NOT pg_temp.interlock_names(rel) && allowed OFFSET 0) s,
         pg_temp.interlock_earlier_rows(rel) e;
END $$;

-- Whether a table differs from what it was, less the plan's `now` rows and plus its `was` rows.
CREATE OR REPLACE FUNCTION pg_temp.interlock_strayed(target regclass) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    t pg_temp.interlock_tables;
    nothing text := format('(SELECT * FROM ONLY %s LIMIT 0)', target);
    strayed bool;
BEGIN
    SELECT * INTO t FROM pg_temp.interlock_tables WHERE rel = target;
    EXECUTE format('WITH
        came AS (SELECT %1$s FROM ONLY %2$s s WHERE CASE WHEN age(s.xmin) <= 0 THEN pg_temp.interlock_ours(s.xmin) END),
        went AS (SELECT whole, firm FROM pg_temp.interlock_earlier WHERE rel = $1),
        now AS (SELECT %1$s FROM %3$s s), was AS (SELECT %1$s FROM %4$s s)
        SELECT EXISTS (SELECT FROM (SELECT firm, 1 AS n FROM came UNION ALL SELECT firm, -1 FROM went UNION ALL
                                    SELECT firm, 1 FROM now UNION ALL SELECT firm, -1 FROM was) e
                       GROUP BY firm HAVING sum(n) <> 0)
            OR EXISTS (SELECT whole FROM went EXCEPT ALL SELECT whole FROM now EXCEPT ALL SELECT whole FROM came)',
        pg_temp.interlock_compared(target), target, coalesce(t.now, nothing), coalesce(t.was, nothing))
    INTO strayed USING target;
    RETURN strayed;
END $$;

-- Call after `interlock_watch`. Asserts that nothing changed outside the plan, other than in the `allowed` tables.
CREATE OR REPLACE FUNCTION pg_temp.interlock_measure(skip_triggers bool, allowed text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
    findings text[] := '{}';
    tables text[] := '{}';
    remedies text[] := CASE WHEN NOT skip_triggers THEN ARRAY['with --skip-triggers, which restores the rows exactly'] END;
BEGIN
    FOR r IN SELECT min(name) AS name, rel FROM (TABLE pg_temp.interlock_defined UNION ALL
                 SELECT * FROM pg_temp.interlock_definitions(pg_temp.interlock_locked('AccessExclusiveLock'))) d
             GROUP BY rel HAVING count(*) = 1 OR count(DISTINCT (name, definition)) > 1 LOOP
        findings := findings || format('%s would truncate, create, alter or drop %s',
            coalesce(pg_temp.interlock_culprit(r.rel, false), 'a function'), r.name);
    END LOOP;
    FOR r IN SELECT *, pg_temp.interlock_names(rel) AS names FROM pg_temp.interlock_suspects() WHERE findings = '{}' LOOP
        IF r.names && allowed THEN
            CONTINUE WHEN r.counted IS NULL AND r.readable;
            RAISE WARNING 'interlock: as allowed, triggers wrote to % (%)', r.rel, coalesce(r.counted, 'not counted');
        ELSIF (CASE WHEN r.readable THEN pg_temp.interlock_strayed(r.rel) ELSE true END) THEN
            findings := findings || format('%s would change %s outside this undo%s',
                coalesce(pg_temp.interlock_culprit(r.rel, false), 'a foreign key or function'), r.rel,
                ' (' || r.counted || ')');
            -- The advice may be pasted into a shell, and an agent may have named the table.
            tables := tables || ('--allow-writes ' || coalesce(substring(r.names[1], '^[\w.]+$'), 'TABLE'));
        END IF;
    END LOOP;
    IF tables <> '{}' THEN
        remedies := remedies || format('with %s if that change is wanted, as in an audit table',
                                       (SELECT string_agg(DISTINCT flag, ' ') FROM unnest(tables) flag));
    END IF;
    IF findings <> '{}' THEN
        RAISE 'interlock: cannot undo: %. Nothing was changed. %.', array_to_string(findings, '; '),
            coalesce('Run interlock undo again ' || array_to_string(remedies, ', or '), 'Disable it, and try again')
            USING ERRCODE = 'IL002';
    END IF;
END $$;
