-- The machinery, the same in every script. It lives in this session's temporary schema.

CREATE TEMP TABLE interlock_tables (
    rel regclass, now text, was text, via text, columns text[], key text[], changed text[]
) ON COMMIT DROP;
CREATE TEMP TABLE interlock_found (rel regclass, step bigint, tid tid) ON COMMIT DROP;
CREATE TEMP TABLE interlock_afterwards (command text) ON COMMIT DROP;

CREATE OR REPLACE FUNCTION pg_temp.interlock_each(pattern text, columns text[], glue text DEFAULT ', ') RETURNS text
LANGUAGE sql AS $$
    SELECT coalesce(string_agg(format(pattern, name), glue ORDER BY n), '') FROM unnest(columns) WITH ORDINALITY c (name, n)
$$;

-- Rows are compared as text: json and point have no equality, and 1.0 = 1.00 is not the same value.
CREATE OR REPLACE FUNCTION pg_temp.interlock_image(alias text, columns text[]) RETURNS text LANGUAGE sql AS $$
    SELECT 'ROW(' || pg_temp.interlock_each(alias || '.%I', columns) || ')::text'
$$;

CREATE OR REPLACE FUNCTION pg_temp.interlock_same_key(t pg_temp.interlock_tables) RETURNS text LANGUAGE sql AS $$
    SELECT pg_temp.interlock_each('t.%1$I = s.%1$I', t.key, ' AND ')
$$;

-- Aborts, naming the first row `s` that `rows` (a FROM clause) yields.
CREATE OR REPLACE FUNCTION pg_temp.interlock_refuse(t pg_temp.interlock_tables, rows text, problem text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    shown text[] := CASE WHEN t.key = '{}' THEN t.columns ELSE t.key END;
    culprit text;
BEGIN
    EXECUTE format('SELECT min(%s) FROM %s', pg_temp.interlock_image('s', shown), rows) INTO culprit;
    IF culprit IS NOT NULL THEN
        RAISE 'interlock: cannot undo: row (%)=% of % %. Nothing was changed.',
            array_to_string(shown, ', '), left(culprit, 300), t.rel, problem USING ERRCODE = 'IL001';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.interlock_columns(rel regclass) RETURNS text[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT attname::text FROM pg_attribute
                 WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum)
$$;

CREATE OR REPLACE FUNCTION pg_temp.interlock_table(number int, name text, columns text[], key text[], changed text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    today text[];
    side text;
BEGIN
    EXECUTE format('LOCK TABLE ONLY %s IN ROW EXCLUSIVE MODE', name::regclass);
    today := pg_temp.interlock_columns(name::regclass);
    IF NOT (today @> columns AND today <@ columns) THEN
        RAISE 'interlock: cannot undo: % had the columns %, and now has %. Nothing was changed.', name, columns, today;
    END IF;
    FOREACH side IN ARRAY ARRAY['now', 'was', 'via'] LOOP
        EXECUTE format('CREATE TEMP TABLE interlock_%s_%s ON COMMIT DROP AS SELECT 0::bigint AS interlock_step%s
                        FROM ONLY %s WITH NO DATA', side, number, pg_temp.interlock_each(', %I', columns, ''), name::regclass);
    END LOOP;
    INSERT INTO pg_temp.interlock_tables VALUES (name::regclass, 'pg_temp.interlock_now_' || number,
        'pg_temp.interlock_was_' || number, 'pg_temp.interlock_via_' || number, columns, key, changed);
END $$;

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

CREATE OR REPLACE FUNCTION pg_temp.interlock_switch_triggers_off() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    switch record;
BEGIN
    FOR switch IN SELECT tgrelid::regclass AS rel, tgname, tgenabled FROM pg_trigger WHERE NOT tgisinternal
                  AND tgenabled IN ('O', 'A') AND tgrelid IN (SELECT rel FROM pg_temp.interlock_tables) LOOP
        EXECUTE format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', switch.rel, switch.tgname);
        INSERT INTO pg_temp.interlock_afterwards VALUES (format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', switch.rel,
            CASE switch.tgenabled WHEN 'A' THEN 'ALWAYS' END, switch.tgname));
    END LOOP;
END $$;

-- When referenced values have moved between rows, no order of updates may suit the keys. Deleting the rows with all
-- that refer to them, then inserting the lot, always does. This gathers those other rows, which come back unchanged.
CREATE OR REPLACE FUNCTION pg_temp.interlock_gather(skip_triggers bool) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '400ms' AS $$
DECLARE
    other pg_temp.interlock_tables;
    k record;
    r record;
    gathered int := 0;
    earlier int;
BEGIN
    LOOP
        earlier := gathered;
        FOR k IN SELECT t.rel, joined FROM pg_temp.interlock_tables t LEFT JOIN pg_temp.interlock_keys(t) ON true LOOP
            -- Someone who waited for one of these rows would find it gone.
            EXECUTE format('LOCK TABLE ONLY %s IN EXCLUSIVE MODE', k.rel);
            CONTINUE WHEN k.joined IS NULL;
            FOR r IN EXECUTE 'SELECT DISTINCT c.tableoid::regclass AS rel, c.ctid AS tid FROM ' || k.joined LOOP
                gathered := gathered + 1;
                IF gathered > 10000 THEN RAISE 'too many rows refer to these'; END IF;
                PERFORM pg_temp.interlock_table(1000000 + gathered, r.rel::text, pg_temp.interlock_columns(r.rel), '{}', '{}')
                WHERE NOT EXISTS (SELECT FROM pg_temp.interlock_tables WHERE rel = r.rel);
                SELECT * INTO other FROM pg_temp.interlock_tables WHERE rel = r.rel;
                EXECUTE format('WITH kept AS (INSERT INTO %s SELECT $1%s FROM ONLY %s WHERE ctid = $2 RETURNING *)
                                INSERT INTO %s SELECT * FROM kept', other.now,
                               pg_temp.interlock_each(', %I', other.columns, ''), r.rel, other.was) USING -gathered, r.tid;
                INSERT INTO pg_temp.interlock_found VALUES (r.rel, -gathered, r.tid);
            END LOOP;
        END LOOP;
        EXIT WHEN gathered = earlier;
    END LOOP;
    PERFORM pg_temp.interlock_switch_triggers_off() WHERE skip_triggers;
    IF EXISTS (SELECT FROM pg_trigger JOIN pg_temp.interlock_tables ON rel = tgrelid
               WHERE NOT tgisinternal AND tgenabled IN ('O', 'A')) THEN
        RAISE 'triggers would fire for rows that do not change';
    END IF;
END $$;

-- Unique values are checked row by row, so rows that trade them must first get out of each other's way. Each goes
-- straight to its old values if it can, else to a value that it passed through, else to a spare one.
-- With `split`, a row that cannot go straight there is deleted and inserted instead.
CREATE OR REPLACE FUNCTION pg_temp.interlock_untangle(t pg_temp.interlock_tables, split bool) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    movable text[] := ARRAY(SELECT unnest(t.changed) EXCEPT SELECT unnest(t.key));
    contested text[];
    moves text[];
    move text;
    r record;
    moved bigint;
BEGIN
    -- Only a value that has to change anyway is moved, so no key cascades where the undo itself would not.
    SELECT array_agg(attname::text), array_agg(format('%1$I = (%2$s)::%3$s FROM %4$s w WHERE ROW(t.%1$I)::text <> ROW(w.%1$I)::text',
        attname, CASE WHEN typcategory = 'S' OR atttypid = 'uuid'::regtype THEN 'gen_random_uuid()::text'
                 ELSE format('greatest((SELECT max(%1$I) FROM ONLY %2$s), (SELECT max(%1$I) FROM %3$s)) + %4$s', attname,
                             t.rel, t.was, CASE typcategory WHEN 'D' THEN $i$interval '1 day'$i$ ELSE '1' END) END,
        format_type(atttypid, atttypmod), t.was))
        || array_agg(format('%1$I = NULL FROM %2$s w WHERE ROW(t.%1$I)::text <> ROW(w.%1$I)::text', attname, t.was))
    INTO contested, moves FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = t.rel AND attname = ANY (movable) AND EXISTS (
        SELECT FROM pg_index WHERE indrelid = t.rel AND (indisunique OR indisexclusion) AND (attnum = ANY (indkey)
            OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid
                       AND refobjid = t.rel AND refobjsubid = attnum)
            OR EXISTS (SELECT FROM pg_attribute g WHERE g.attrelid = t.rel AND g.attnum = ANY (indkey)
                       AND g.attgenerated <> '')));
    IF contested IS NULL THEN RETURN; END IF;
    EXECUTE format('CREATE INDEX ON %s (interlock_step); CREATE INDEX ON %s (interlock_step)', t.was, t.via);
    moves := ARRAY(SELECT format('%s FROM %s s, %s w WHERE s.interlock_step = $2', pg_temp.interlock_each(
        '%1$I = CASE WHEN ROW(t.%1$I)::text <> ROW(w.%1$I)::text THEN s.%1$I ELSE t.%1$I END', movable), side, t.was)
        FROM unnest(ARRAY[t.was, t.via]) side) || moves;
    FOR r IN EXECUTE format('SELECT f.* FROM pg_temp.interlock_found f JOIN %s n ON n.interlock_step = f.step
                             JOIN %s w ON w.interlock_step = f.step WHERE %s <> %s ORDER BY f.step', t.now, t.was,
                            pg_temp.interlock_image('n', contested), pg_temp.interlock_image('w', contested))
    LOOP
        moved := 0;
        FOREACH move IN ARRAY CASE WHEN split THEN moves[:1] ELSE moves END LOOP
            BEGIN
                EXECUTE format('UPDATE ONLY %s t SET %s AND w.interlock_step = $2 AND t.ctid = $1', t.rel, move)
                    USING currtid2(t.rel::text, r.tid), r.step;
                GET DIAGNOSTICS moved = ROW_COUNT;
            EXCEPTION WHEN integrity_constraint_violation OR data_exception OR syntax_error_or_access_rule_violation THEN
            END;
            EXIT WHEN moved > 0;
        END LOOP;
        IF split AND moved = 0 THEN
            EXECUTE format('UPDATE %s SET interlock_step = -$1 WHERE interlock_step = $1', t.was) USING r.step;
        END IF;
    END LOOP;
END $$;

-- One statement changes every table. Foreign keys are checked at its end, so cycles and self-references need no order.
-- `whole` is NULL, or else 'delete' or 'insert' to do that alone, to every row.
CREATE OR REPLACE FUNCTION pg_temp.interlock_change(whole text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t pg_temp.interlock_tables;
    parts text[] := '{}';
    expected bigint[] := '{}';  -- NULL: any number
    done bigint[];
    n bigint;
    rows text;
BEGIN
    FOR t IN SELECT * FROM pg_temp.interlock_tables LOOP
        rows := format('%s s WHERE %s', t.now, coalesce((whole = 'delete')::text,
            format('NOT EXISTS (SELECT FROM %s o WHERE o.interlock_step = s.interlock_step)', t.was)));
        EXECUTE 'SELECT count(*) FROM ' || rows INTO n;
        IF n > 0 THEN
            parts := parts || format('DELETE FROM ONLY %s t USING pg_temp.interlock_found f, %s
                                      AND f.step = s.interlock_step AND t.ctid = f.tid', t.rel, rows);
            expected := expected || n;
        END IF;
        IF t.changed <> '{}' AND whole IS NULL THEN
            parts := parts || format('UPDATE ONLY %s t SET %s FROM pg_temp.interlock_found f, %s s
                                      WHERE f.step = s.interlock_step AND t.ctid = f.tid AND %s <> %s',
                t.rel, pg_temp.interlock_each('%1$I = s.%1$I', t.changed), t.was,
                pg_temp.interlock_image('t', t.changed), pg_temp.interlock_image('s', t.changed));
            expected := expected || NULL::bigint;
        END IF;
        rows := format('%s s WHERE %s', t.was, coalesce((whole = 'insert')::text,
            format('NOT EXISTS (SELECT FROM %s o WHERE o.interlock_step = s.interlock_step)', t.now)));
        EXECUTE 'SELECT count(*) FROM ' || rows INTO n;
        IF n > 0 THEN
            parts := parts || format('INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM %s', t.rel,
                '(' || nullif(pg_temp.interlock_each('%I', t.columns), '') || ')', pg_temp.interlock_each('s.%I', t.columns), rows);
            expected := expected || n;
        END IF;
    END LOOP;
    IF parts = '{}' THEN RETURN; END IF;
    -- Counting the parts in order runs them in order: deletes free unique values before updates and inserts take them.
    EXECUTE (SELECT format('WITH %s SELECT ARRAY[%s]',
                           string_agg(format('interlock_%s AS (%s RETURNING 1)', i, part), ', ' ORDER BY i),
                           string_agg(format('(SELECT count(*) FROM interlock_%s)', i), ', ' ORDER BY i))
             FROM unnest(parts) WITH ORDINALITY p (part, i)) INTO done;
    IF EXISTS (SELECT FROM unnest(expected, done) c (wanted, got) WHERE wanted <> got) THEN
        RAISE 'interlock: cannot undo: a trigger kept rows from being deleted or inserted. Nothing was changed.'
            USING HINT = 'Make the script again with --skip-triggers.';
    END IF;
END $$;

-- Asserts that every row is as it was. With `repair`, first puts back what a trigger or cascade has changed again.
CREATE OR REPLACE FUNCTION pg_temp.interlock_confirm(t pg_temp.interlock_tables, repair bool) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A BEFORE trigger that stamps the time cannot be overruled, and does no harm.
    stamps text[] := ARRAY(SELECT attname::text FROM pg_attribute
        WHERE attrelid = t.rel AND atttypid IN ('timestamp'::regtype, 'timestamptz'::regtype) AND attname <> ALL (t.key)
          AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.rel AND tgtype & 3 = 3 AND tgenabled IN ('O', 'A')));
    firm text[] := ARRAY(SELECT unnest(t.columns) EXCEPT SELECT unnest(stamps));
    settable text[] := ARRAY(SELECT unnest(firm) EXCEPT SELECT unnest(t.key)
                             EXCEPT SELECT attname::text FROM pg_attribute WHERE attrelid = t.rel AND attidentity = 'a');
    unlike text;
    compared text[];
    n bigint;
BEGIN
    IF repair THEN
        IF t.key <> '{}' AND settable <> '{}' THEN
            EXECUTE format('UPDATE ONLY %s t SET %s FROM %s s WHERE %s AND %s <> %s', t.rel,
                pg_temp.interlock_each('%1$I = s.%1$I', settable), t.was, pg_temp.interlock_same_key(t),
                pg_temp.interlock_image('t', settable), pg_temp.interlock_image('s', settable));
        END IF;
        RETURN;
    END IF;
    FOR pass IN 1 .. 1 + (stamps <> '{}')::int LOOP
        compared := CASE pass WHEN 1 THEN firm ELSE t.columns END;
        unlike := CASE WHEN t.key <> '{}'
            THEN format('%s s WHERE NOT EXISTS (SELECT FROM ONLY %s t WHERE %s AND nullif(%s, %s) IS NULL)', t.was, t.rel,
                pg_temp.interlock_same_key(t), pg_temp.interlock_image('t', compared), pg_temp.interlock_image('s', compared))
            ELSE format('%1$s s WHERE %3$s IN (SELECT %3$s FROM %1$s s EXCEPT ALL SELECT %3$s FROM ONLY %2$s s)',
                t.was, t.rel, pg_temp.interlock_image('s', compared)) END;
        IF pass = 1 THEN
            PERFORM pg_temp.interlock_refuse(t, unlike,
                'did not get its old values back. If a trigger changed them, make the script again with --skip-triggers');
        ELSE
            EXECUTE 'SELECT count(*) FROM ' || unlike INTO n;
            IF n > 0 THEN
                RAISE WARNING 'interlock: a trigger gave % restored row(s) of % a new time in %', n, t.rel, stamps;
            END IF;
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.interlock_undo(database text, skip_triggers bool) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    way text;
    failure text;
    detail text;
    command text;
BEGIN
    IF database <> current_database() THEN
        RAISE 'interlock: cannot undo: this script is for database %, not %', database, current_database();
    END IF;
    PERFORM pg_temp.interlock_switch_triggers_off() WHERE skip_triggers;
    RAISE NOTICE 'interlock: checking that the rows are as the agent left them';
    PERFORM pg_temp.interlock_find(t) FROM pg_temp.interlock_tables t;
    RAISE NOTICE 'interlock: restoring them';
    -- The first way nearly always works. One that fails is rolled back, and each must pass the same final check.
    FOREACH way IN ARRAY ARRAY['direct', 'park', 'split', 'rebuild'] LOOP
        PERFORM pg_temp.interlock_contain(t, true) FROM pg_temp.interlock_tables t WHERE way = 'park';
        BEGIN
            SET CONSTRAINTS ALL DEFERRED;
            IF way = 'rebuild' THEN
                PERFORM pg_temp.interlock_gather(skip_triggers);
                PERFORM pg_temp.interlock_change('delete');
                PERFORM pg_temp.interlock_change('insert');
            ELSE
                IF way <> 'direct' THEN
                    PERFORM pg_temp.interlock_contain(t, false) FROM pg_temp.interlock_tables t;
                    PERFORM pg_temp.interlock_untangle(t, way = 'split') FROM pg_temp.interlock_tables t;
                    UPDATE pg_temp.interlock_found SET tid = currtid2(rel::text, tid);
                END IF;
                PERFORM pg_temp.interlock_contain(t, false) FROM pg_temp.interlock_tables t;
                PERFORM pg_temp.interlock_change(NULL);
            END IF;
            SET CONSTRAINTS ALL IMMEDIATE;
            PERFORM pg_temp.interlock_confirm(t, true) FROM pg_temp.interlock_tables t;
            PERFORM pg_temp.interlock_confirm(t, false) FROM pg_temp.interlock_tables t;
            FOR command IN SELECT * FROM pg_temp.interlock_afterwards LOOP EXECUTE command; END LOOP;
            RETURN;
        EXCEPTION WHEN OTHERS THEN
            IF way = 'direct' THEN
                IF SQLSTATE NOT LIKE '23%' AND SQLSTATE <> 'IL001' THEN RAISE; END IF;
                GET STACKED DIAGNOSTICS failure = MESSAGE_TEXT, detail = PG_EXCEPTION_DETAIL;
            END IF;
        END;
    END LOOP;
    RAISE '%', CASE WHEN failure LIKE 'interlock:%' THEN failure
               ELSE format('interlock: cannot undo: %s. %s Nothing was changed.', failure, detail) END;
END $$;
