-- What must be true before the rows are changed, and afterwards.

-- Locks each row that is to change, and asserts that it is exactly as the agent left it.
CREATE OR REPLACE FUNCTION pg_temp.interlock_find(t pg_temp.interlock_tables) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    live text := pg_temp.interlock_image('t', t.columns);
    kept text := pg_temp.interlock_image('s', t.columns);
BEGIN
    EXECUTE format('ANALYZE %s, %s', t.now, t.was);
    IF t.key <> '{}' THEN
        EXECUTE format('INSERT INTO pg_temp.interlock_found SELECT $1, s.interlock_step, t.ctid
                        FROM %s s JOIN ONLY %s t ON %s AND nullif(%s, %s) IS NULL FOR UPDATE OF t',
                       t.now, t.rel, pg_temp.interlock_same_key(t), live, kept) USING t.rel;
    ELSE
        -- Equal rows are interchangeable, so the nth copy here is paired with the nth there.
        EXECUTE format('WITH live AS (SELECT t.ctid AS tid, %3$s AS image FROM ONLY %2$s t
                                      WHERE %3$s IN (SELECT %4$s FROM %1$s s) FOR UPDATE OF t)
                        INSERT INTO pg_temp.interlock_found SELECT $1, step, tid
                        FROM (SELECT tid, image, row_number() OVER (PARTITION BY image) AS n FROM live) a
                        JOIN (SELECT interlock_step AS step, %4$s AS image, row_number() OVER (PARTITION BY %4$s) AS n
                              FROM %1$s s) b USING (image, n)', t.now, t.rel, live, kept) USING t.rel;
    END IF;
    ANALYZE pg_temp.interlock_found;
    PERFORM pg_temp.interlock_refuse(t, format('%s s WHERE NOT EXISTS (SELECT FROM pg_temp.interlock_found f
        WHERE f.step = s.interlock_step)', t.now), 'has since been changed or deleted');
    IF t.key <> '{}' THEN
        PERFORM pg_temp.interlock_refuse(t, format('%s s JOIN ONLY %s t ON %s WHERE NOT EXISTS (
            SELECT FROM pg_temp.interlock_found f WHERE f.rel = t.tableoid AND f.tid = t.ctid)',
            t.was, t.rel, pg_temp.interlock_same_key(t)), 'has since been inserted again');
    END IF;
END $$;

-- The foreign keys that point at a table. `joined` leads from its rows in this undo, `s`, to other rows `c`.
CREATE OR REPLACE FUNCTION pg_temp.interlock_keys(t pg_temp.interlock_tables)
RETURNS TABLE (child regclass, on_delete bool, on_update bool, referenced text[], joined text) LANGUAGE sql AS $$
    SELECT conrelid::regclass, confdeltype IN ('c', 'n', 'd'), confupdtype IN ('c', 'n', 'd'),
           CASE WHEN j.names <@ t.columns THEN j.names ELSE t.columns END,  -- a generated column may depend on any
           format('ONLY %s s JOIN pg_temp.interlock_found f ON f.rel = s.tableoid AND f.tid = s.ctid JOIN %s %s c ON %s
                   AND NOT EXISTS (SELECT FROM pg_temp.interlock_found g WHERE g.rel = c.tableoid AND g.tid = c.ctid)',
                  t.rel, (SELECT 'ONLY' FROM pg_class WHERE oid = conrelid AND relkind <> 'p'), conrelid::regclass, j.pairs)
    FROM pg_constraint, LATERAL (
        SELECT string_agg(format('c.%I = s.%I', c.attname, p.attname), ' AND ') AS pairs, array_agg(p.attname::text) AS names
        FROM unnest(conkey, confkey) pair (child, parent)
        JOIN pg_attribute c ON c.attrelid = conrelid AND c.attnum = pair.child
        JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = pair.parent) j
    WHERE contype = 'f' AND conparentid = 0
      AND (confrelid = t.rel OR confrelid IN (SELECT relid FROM pg_partition_ancestors(t.rel)))
$$;

-- Asserts that no foreign key would carry the undo on to a row that is not part of it or, with `orphans`, that no such
-- row would be left without its parent.
CREATE OR REPLACE FUNCTION pg_temp.interlock_contain(t pg_temp.interlock_tables, orphans bool) RETURNS void
LANGUAGE sql AS $$
    SELECT pg_temp.interlock_refuse(t, format(CASE WHEN orphans
            THEN '%1$s WHERE NOT EXISTS (SELECT FROM %2$s w WHERE %3$s = %4$s)'
            ELSE '%1$s LEFT JOIN %2$s w ON w.interlock_step = f.step
                  WHERE CASE WHEN w.interlock_step IS NULL THEN %5$L::bool ELSE %6$L::bool AND %3$s <> %4$s END' END,
            k.joined, t.was, pg_temp.interlock_image('s', k.referenced), pg_temp.interlock_image('w', k.referenced),
            k.on_delete, k.on_update),
        format('is referenced by a row of %s that is not part of this undo', k.child))
    FROM pg_temp.interlock_keys(t) k WHERE orphans OR k.on_delete OR k.on_update
$$;

-- A FROM clause for the rows `s` that the table does not hold as they were, going by these columns.
CREATE OR REPLACE FUNCTION pg_temp.interlock_unlike(t pg_temp.interlock_tables, columns text[]) RETURNS text
LANGUAGE sql AS $$
    SELECT CASE WHEN t.key <> '{}'
        THEN format('%s s WHERE NOT EXISTS (SELECT FROM ONLY %s t WHERE %s AND nullif(%s, %s) IS NULL)', t.was, t.rel,
            pg_temp.interlock_same_key(t), pg_temp.interlock_image('t', columns), pg_temp.interlock_image('s', columns))
        ELSE format('%1$s s WHERE %3$s IN (SELECT %3$s FROM %1$s s EXCEPT ALL SELECT %3$s FROM ONLY %2$s s)',
            t.was, t.rel, pg_temp.interlock_image('s', columns)) END
$$;

-- Asserts that every row is as it was. With `repair`, only puts back what a trigger or cascade has changed again.
CREATE OR REPLACE FUNCTION pg_temp.interlock_confirm(t pg_temp.interlock_tables, repair bool) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stamps text[] := pg_temp.interlock_stamps(t);
    firm text[] := ARRAY(SELECT unnest(t.columns) EXCEPT SELECT unnest(stamps));
    settable text[] := ARRAY(SELECT unnest(firm) EXCEPT SELECT unnest(t.key)
                             EXCEPT SELECT attname::text FROM pg_attribute WHERE attrelid = t.rel AND attidentity = 'a');
    problem text := 'did not get its old values back';
    lately text := $l$BETWEEN now() - interval '1 s' AND clock_timestamp() + interval '1 s'$l$;
    stamp text;
    n bigint;
BEGIN
    IF repair THEN
        IF t.key = '{}' OR settable = '{}' THEN RETURN; END IF;
        -- An UPDATE of no rows would still fire statement triggers.
        EXECUTE 'SELECT count(*) FROM ' || pg_temp.interlock_unlike(t, settable) INTO n;
        IF n > 0 THEN
            EXECUTE format('UPDATE ONLY %s t SET %s FROM %s s WHERE %s AND %s <> %s', t.rel,
                pg_temp.interlock_each('%1$I = s.%1$I', settable), t.was, pg_temp.interlock_same_key(t),
                pg_temp.interlock_image('t', settable), pg_temp.interlock_image('s', settable));
        END IF;
        RETURN;
    END IF;
    PERFORM pg_temp.interlock_refuse(t, pg_temp.interlock_unlike(t, firm), problem, true);
    -- One difference is let pass: a column that the agent's update gave a time, and that this one gave the present time.
    -- That is a trigger noting when the row last changed. Any other time, such as when the row was made, is data.
    FOREACH stamp IN ARRAY stamps LOOP
        EXECUTE 'SELECT count(*) FROM ' || pg_temp.interlock_unlike(t, firm || stamp) INTO n;
        CONTINUE WHEN n = 0;
        PERFORM pg_temp.interlock_refuse(t, pg_temp.interlock_unlike(t, firm || stamp) || format(
            ' AND NOT EXISTS (SELECT FROM %1$s w JOIN %2$s n USING (interlock_step) JOIN ONLY %3$s t ON %4$s = %5$s
              WHERE w.interlock_step = s.interlock_step AND n.%6$I IS NOT NULL AND n.%6$I IS DISTINCT FROM w.%6$I
              AND (t.%6$I %7$s OR t.%6$I AT TIME ZONE ''UTC'' %7$s))', t.was, t.now, t.rel,
            pg_temp.interlock_image('t', firm), pg_temp.interlock_image('w', firm), stamp, lately), problem, true);
        RAISE WARNING 'interlock: a trigger gave % restored row(s) of % a new time in %', n, t.rel, stamp;
    END LOOP;
END $$;
