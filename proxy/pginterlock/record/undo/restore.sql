-- The change itself.

-- One statement changes every table. Foreign keys are checked at its end, so cycles and self-references need no order.
-- `whole` is NULL, or else 'delete' or 'insert' to do that alone, to every row.
CREATE OR REPLACE FUNCTION pg_temp.interlock_change(whole text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t pg_temp.interlock_tables;
    parts text[] := '{}';
    targets regclass[] := '{}';
    events int[] := '{}';  -- as in pg_trigger.tgtype
    expected bigint[] := '{}';  -- NULL: any number
    done bigint[];
    n bigint;
    rows text;
    r record;
BEGIN
    FOR t IN SELECT * FROM pg_temp.interlock_tables LOOP
        rows := format('%s s WHERE %s', t.now, coalesce((whole = 'delete')::text,
            format('NOT EXISTS (SELECT FROM %s o WHERE o.interlock_step = s.interlock_step)', t.was)));
        EXECUTE 'SELECT count(*) FROM ' || rows INTO n;
        IF n > 0 THEN
            parts := parts || format('DELETE FROM ONLY %s t USING pg_temp.interlock_found f, %s
                                      AND f.step = s.interlock_step AND t.ctid = f.tid', t.rel, rows);
            SELECT targets || t.rel, events || 8, expected || n INTO targets, events, expected;
        END IF;
        IF t.changed <> '{}' AND whole IS NULL THEN
            parts := parts || format('UPDATE ONLY %s t SET %s FROM pg_temp.interlock_found f, %s s
                                      WHERE f.step = s.interlock_step AND t.ctid = f.tid AND %s <> %s',
                t.rel, pg_temp.interlock_each('%1$I = s.%1$I', t.changed), t.was,
                pg_temp.interlock_image('t', t.changed), pg_temp.interlock_image('s', t.changed));
            SELECT targets || t.rel, events || 16, expected || NULL::bigint INTO targets, events, expected;
        END IF;
        rows := format('%s s WHERE %s', t.was, coalesce((whole = 'insert')::text,
            format('NOT EXISTS (SELECT FROM %s o WHERE o.interlock_step = s.interlock_step)', t.now)));
        EXECUTE 'SELECT count(*) FROM ' || rows INTO n;
        IF n > 0 THEN
            parts := parts || format('INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM %s', t.rel,
                '(' || nullif(pg_temp.interlock_each('%I', t.columns), '') || ')', pg_temp.interlock_each('s.%I', t.columns), rows);
            SELECT targets || t.rel, events || 4, expected || n INTO targets, events, expected;
        END IF;
    END LOOP;
    IF parts = '{}' THEN RETURN; END IF;
    -- Postgres applies hardly any rule to a part of a statement.
    FOR r IN SELECT rulename, rel FROM unnest(targets, events) p (rel, event) JOIN pg_rewrite ON ev_class = rel
             AND ev_type::text = CASE event WHEN 4 THEN '3' WHEN 8 THEN '4' ELSE '2' END AND ev_enabled IN ('O', 'A') LOOP
        RAISE 'interlock: cannot undo: rule % on % would rewrite the undo. Nothing was changed. %',
            quote_ident(r.rulename), r.rel, 'Run interlock undo again with --skip-triggers, which switches rules off too.';
    END LOOP;
    -- Counting the parts in order runs them in order: deletes free unique values before updates and inserts take them.
    EXECUTE (SELECT format('WITH %s SELECT ARRAY[%s]',
                           string_agg(format('interlock_%s AS (%s RETURNING 1)', i, part), ', ' ORDER BY i),
                           string_agg(format('(SELECT count(*) FROM interlock_%s)', i), ', ' ORDER BY i))
             FROM unnest(parts) WITH ORDINALITY p (part, i)) INTO done;
    INSERT INTO pg_temp.interlock_counted SELECT rel, event, 0, own FROM unnest(targets, events, done) p (rel, event, own);
    FOR r IN SELECT rel FROM unnest(targets, expected, done) p (rel, wanted, got) WHERE wanted <> got LOOP
        RAISE 'interlock: cannot undo: rows of % were not deleted or inserted%', r.rel, pg_temp.interlock_blame(r.rel);
    END LOOP;
END $$;

-- Puts the planned rows back in one of four ways, and lets every trigger run its course.
CREATE OR REPLACE FUNCTION pg_temp.interlock_attempt(way text, skip_triggers bool) RETURNS void LANGUAGE plpgsql AS $$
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
END $$;

-- `allowed` names the tables that triggers may change outside the plan.
CREATE OR REPLACE FUNCTION pg_temp.interlock_undo(database text, skip_triggers bool, allowed text[]) RETURNS void
LANGUAGE plpgsql AS $$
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
    -- The first way nearly always works. One that fails is rolled back, and each must pass the same final checks.
    FOREACH way IN ARRAY ARRAY['direct', 'park', 'split', 'rebuild'] LOOP
        PERFORM pg_temp.interlock_contain(t, true) FROM pg_temp.interlock_tables t WHERE way = 'park';
        BEGIN
            PERFORM pg_temp.interlock_watch(way, skip_triggers, allowed);
            PERFORM pg_temp.interlock_confirm(t, false) FROM pg_temp.interlock_tables t;
            PERFORM pg_temp.interlock_measure(skip_triggers, allowed);
            FOR command IN SELECT * FROM pg_temp.interlock_afterwards LOOP EXECUTE command; END LOOP;
            RETURN;
        EXCEPTION WHEN OTHERS THEN
            IF way = 'direct' AND SQLSTATE NOT LIKE '23%' AND SQLSTATE <> 'IL001' THEN RAISE; END IF;
            IF way = 'direct' OR SQLSTATE = 'IL002' THEN
                GET STACKED DIAGNOSTICS failure = MESSAGE_TEXT, detail = PG_EXCEPTION_DETAIL;
            END IF;
        END;
    END LOOP;
    IF failure LIKE 'interlock:%' THEN RAISE '%', failure; END IF;
    RAISE 'interlock: cannot undo: %. % Nothing was changed.%', failure, detail, coalesce((
        SELECT ' If that came from trigger ' || string_agg(DISTINCT quote_ident(tgname), ' or ')
               || ', run interlock undo again with --skip-triggers.'
        FROM pg_trigger JOIN pg_temp.interlock_tables ON rel = tgrelid WHERE NOT tgisinternal AND tgenabled IN ('O', 'A')), '');
END $$;
