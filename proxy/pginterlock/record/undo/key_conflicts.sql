-- The ways out when rows have traded unique or referenced values.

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
                PERFORM pg_temp.interlock_table(1000000 + gathered, r.rel::text, pg_temp.interlock_columns(r.rel),
                                                '{}', '{}', '{}')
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
CREATE OR REPLACE FUNCTION pg_temp.interlock_move_aside(t pg_temp.interlock_tables, split bool) RETURNS void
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
