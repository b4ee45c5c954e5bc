-- The change itself.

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
                    PERFORM pg_temp.interlock_move_aside(t, way = 'split') FROM pg_temp.interlock_tables t;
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
