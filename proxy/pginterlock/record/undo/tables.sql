-- The machinery is the same in every script, and lives in this session's temporary schema. First, where rows are kept.

CREATE TEMP TABLE interlock_tables (
    rel regclass, now text, was text, via text, columns text[], key text[], changed text[]
) ON COMMIT DROP;
CREATE TEMP TABLE interlock_found (rel regclass, step bigint, tid tid) ON COMMIT DROP;
CREATE TEMP TABLE interlock_afterwards (command text) ON COMMIT DROP;
-- For measuring an attempt: the counters before it and its own writes, then the rows and tables as they were before it.
CREATE TEMP TABLE interlock_counted (rel regclass, event int, earlier bigint, own bigint) ON COMMIT DROP;
CREATE TEMP TABLE interlock_earlier (rel regclass, whole text, firm text) ON COMMIT DROP;
CREATE TEMP TABLE interlock_defined (rel oid, name text, definition text) ON COMMIT DROP;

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

-- The stamps of a table: its columns in which a trigger might note when the row last changed.
CREATE OR REPLACE FUNCTION pg_temp.interlock_stamps(t pg_temp.interlock_tables) RETURNS text[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT attname::text FROM pg_attribute
        WHERE attrelid = t.rel AND atttypid IN ('timestamp'::regtype, 'timestamptz'::regtype) AND attname <> ALL (t.key)
          AND attname = ANY (t.columns)
          AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.rel AND tgtype & 3 = 3 AND tgenabled IN ('O', 'A')))
$$;

-- Aborts, naming the first row `s` that `rows` (a FROM clause) yields. With `blame`, it names the trigger too.
CREATE OR REPLACE FUNCTION pg_temp.interlock_refuse(
    t pg_temp.interlock_tables, rows text, problem text, blame bool DEFAULT false
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    shown text[] := CASE WHEN t.key = '{}' THEN t.columns ELSE t.key END;
    example text;
BEGIN
    EXECUTE format('SELECT min(%s) FROM %s', pg_temp.interlock_image('s', shown), rows) INTO example;
    IF example IS NOT NULL THEN
        RAISE 'interlock: cannot undo: row (%)=% of % %', array_to_string(shown, ', '), left(example, 300), t.rel,
            problem || CASE WHEN blame THEN pg_temp.interlock_blame(t.rel) ELSE '. Nothing was changed.' END
            USING ERRCODE = 'IL001';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.interlock_columns(rel regclass) RETURNS text[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT attname::text FROM pg_attribute
                 WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum)
$$;

-- `types` are those that the columns had. A value may mean something else in another type, unless that is only wider.
-- Only built-in types keep their OIDs through a dump.
CREATE OR REPLACE FUNCTION pg_temp.interlock_table(
    number int, name text, columns text[], types oid[], key text[], changed text[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    today text[];
    altered record;
    side text;
BEGIN
    EXECUTE format('LOCK TABLE ONLY %s IN ROW EXCLUSIVE MODE', name::regclass);
    today := pg_temp.interlock_columns(name::regclass);
    IF NOT (today @> columns AND today <@ columns) THEN
        RAISE 'interlock: cannot undo: % had the columns %, and now has %. Nothing was changed.', name, columns, today;
    END IF;
    FOR altered IN SELECT attname, was, atttypid FROM unnest(columns, types) c (label, was)
                   JOIN pg_attribute ON attrelid = name::regclass AND attname = label
                   WHERE was <> atttypid AND least(was, atttypid) < 10000
                     AND NOT ARRAY[was, atttypid]::regtype[] <@ '{int2,int4,int8}'
                     AND NOT ARRAY[was, atttypid]::regtype[] <@ '{text,varchar}' LOOP
        RAISE 'interlock: cannot undo: column % of % had the type %, and now has %. Nothing was changed.',
            altered.attname, name, altered.was::regtype, altered.atttypid::regtype;
    END LOOP;
    FOREACH side IN ARRAY ARRAY['now', 'was', 'via'] LOOP
        EXECUTE format('CREATE TEMP TABLE interlock_%s_%s ON COMMIT DROP AS SELECT 0::bigint AS interlock_step%s
                        FROM ONLY %s WITH NO DATA', side, number, pg_temp.interlock_each(', %I', columns, ''), name::regclass);
    END LOOP;
    INSERT INTO pg_temp.interlock_tables VALUES (name::regclass, 'pg_temp.interlock_now_' || number,
        'pg_temp.interlock_was_' || number, 'pg_temp.interlock_via_' || number, columns, key, changed);
END $$;
