import random
from collections import defaultdict

import pytest

from pginterlock.sql.facts import Effect, SqlError
from pginterlock.sql.lineage import redact
from pginterlock.sql.shape import DIGIT_MASK, loosen, mask_decides, pretty, purpose, shape, text_key
from pginterlock.sql.statements import analyze

NOW, LATER = "2025-01-02 03:04:05.678+00:00", "2025-01-02T03:04:09Z"
UUID = "0b8f6c1e-7a52-4d0e-9c11-3f2a5b6c7d8e"


@pytest.mark.parametrize(
    "template",
    [
        "SELECT abalance FROM pgbench_accounts WHERE aid = {};",
        """SELECT "app_user"."id", "t1"."a b" FROM "app_user" WHERE "app_user"."name" = 'it''s {}' LIMIT 21""",
        "select u.id::text\nfrom users u where u.score > {}.5 and u.tags && $1 and u.n = -{}",
    ],
)
def test_usual_reads_share_a_key(template):
    assert text_key(template.format(1, 2).encode()) == text_key(template.format(345, 6).encode()) is not None


@pytest.mark.parametrize(
    "text",
    [
        "SELECT SET_CONFIG('a', 'b', false)",
        "SELECT 1; DELETE FROM t",
        "EXPLAIN (ANALYZE 0) DELETE FROM t",
        "SELECT E'\\''",
        "SELECT 'é'",
        "SELECT 1 -- '",
        "SELECT $a1$'$a1$",
        'SELECT "a\'b"',
        "SELECT U&\"!0066\" UESCAPE '!' ()",
        "SELECT 'a\0'",
        "SELECT 'a",
    ],
)
def test_doubtful_text_has_no_key(text):
    assert text_key(text.encode()) is None


@pytest.mark.parametrize("clause", ["* FROM t ORDER\nBY a, {}", "* FROM t GROUP BY({})", "DISTINCT ON ({}) * FROM t"])
def test_a_number_that_stands_for_a_column_stays_in_the_key(clause):
    assert text_key(f"SELECT {clause}".format(1).encode()) != text_key(f"SELECT {clause}".format(2).encode())


def test_equal_keys_give_equal_facts():
    """Each # is filled with digits and each ~ with a string's content, several times over."""
    pieces = """# #.# #e# #.e# .# #. #x# #_# #b# $# t# f#() "t#" "#" "a #"() '~' '~' E'~' B'~' U&'~' N'~' "'" '"'
        , , + - . (
        ) ; $$ $t#$ --~ /*~*/ ::t# FROM FROM AS UNION SELECT (#).f# '~'.f# INTO FOR UPDATE""".split()  # noqa: SIM905
    contents = ["", "a", "1", '"', ";", "--", "/*", "*/", "$$", "\\", "''", "; DELETE FROM t", "\n", " f() "]
    rng = random.Random(1)
    groups = defaultdict(dict)
    for _ in range(30_000):
        template = "SELECT " + "".join(
            rng.choice(pieces) + rng.choice(["", " ", " ", "\n"]) for _ in range(rng.randint(1, 5))
        )
        for _ in range(3):
            choices = {"#": ["0", "1", "27", "99999999999"], "~": contents}
            text = "".join(rng.choice(choices[c]) if c in choices else c for c in template)
            if key := text_key(text.encode()):
                try:
                    groups[key][text] = tuple(statement.facts for statement in analyze(text))
                except SqlError:
                    continue
    compared = [group for group in groups.values() if len(group) > 1]
    assert len(compared) > 200
    for group in compared:
        if any(facts[0].effect is Effect.READ for facts in group.values()):
            assert len(set(group.values())) == 1, list(group)


def test_texts_with_a_mask_that_decides_have_one_key():
    pieces = """# #.# #e# .# $# t# "t#" '#' '#:#' /*#*/ ::t# (#) , + = FROM BY DISTINCT ON set_config""".split()  # noqa: SIM905
    rng = random.Random(2)
    decided = 0
    for _ in range(20_000):
        template = "SELECT " + "".join(rng.choice(pieces) + rng.choice(["", " "]) for _ in range(rng.randint(1, 5)))
        one, other = ("".join(rng.choice("0129") if c == "#" else c for c in template).encode() for _ in range(2))
        assert one.translate(DIGIT_MASK) == other.translate(DIGIT_MASK)
        if one != other and mask_decides(one):
            assert text_key(one) == text_key(other) is not None, (one, other)
            decided += 1
    assert decided > 1000


@pytest.mark.parametrize("text", ["TABLE t1", "SELECT $1", "SELECT a FROM t ORDER BY 1", "SET work_mem = 64"])
def test_a_digit_outside_a_literal_is_not_masked(text):
    assert not mask_decides(text.encode())


def test_a_shape_has_no_constants_or_comments():
    text = "UPDATE t /* é */ SET a = -1, b = a - 2,\n c = 'é' WHERE d = $1 AND e IS TRUE AND f = false;"
    assert shape(text) == "UPDATE t SET a = $2, b = a - $3, c = $4 WHERE d = $1 AND e IS TRUE AND f = $5"
    assert shape("SELECT 1 LIMIT'2'") == "SELECT $1 LIMIT $2"
    assert shape("ALTER ROLE r PASSWORD 'unterminated") == "ALTER ROLE r PASSWORD"


def test_the_purpose_is_the_comments():
    assert purpose("-- tidy up é\nDELETE FROM t WHERE a = '-- no' /* for Q3 */") == "tidy up é\nfor Q3"
    assert purpose("SELECT '/* no */'") is None


def test_formatting_keeps_the_meaning():
    assert pretty("update t set a=1 where id in (1,2)") == "UPDATE t\nSET a = 1\nWHERE id IN (1, 2)"
    for text in ("not sql", "select " + "1+" * 450 + "1", "select '" + "x" * 30_000 + "'", ""):
        assert pretty(text) == text


def test_only_stored_timestamps_and_uuids_are_freed():
    template = "UPDATE t SET é = 'é', at = '{}'::timestamptz, k = '{}', n = $1, m = $2 WHERE made = '{}' AND m = $2"
    loose = loosen(template.format(NOW, UUID, NOW))
    assert (set(loose.freed), loose.parameters) == ({"at: timestamp", "k: uuid"}, {1})
    assert loosen(template.format(LATER, UUID.upper(), NOW)).text == loose.text
    assert loosen(template.format(NOW, UUID, LATER)).text != loose.text
    assert loosen(template.format(UUID, UUID, NOW)).text != loose.text
    assert loosen(f"INSERT INTO t VALUES (1, '{UUID.replace('-', '')}'::uuid)").freed == ("column 2: uuid",)


@pytest.mark.parametrize(
    "text",
    [
        "UPDATE t SET a = (SELECT max(a) FROM u WHERE at < {})",
        "UPDATE t SET a = CASE WHEN at < {} THEN 0 ELSE a END",
        "UPDATE t SET a = 1 FROM (VALUES ({})) v(at) WHERE t.at = v.at",
        "WITH v AS (SELECT {} AS at) DELETE FROM t USING v WHERE t.at = v.at",
        "INSERT INTO t (at, a) VALUES ({}, 1) ON CONFLICT (at) DO UPDATE SET a = 1",
        "CALL purge({})",
    ],
)
def test_a_value_that_chooses_rows_stays_bound(text):
    assert loosen(text.format(f"'{NOW}'")).freed == ()
    assert loosen(text.format("$1")).parameters == frozenset()


@pytest.mark.parametrize(
    "text",
    [
        "UPDATE t SET é = 'keep', pin = {} WHERE id = 7",
        "UPDATE t SET (a, pin) = (1, md5({})) WHERE b = 'keep'",
        "DELETE FROM t WHERE a = 'keep' AND lower(t.pin) IN ('x', {})",
        "DELETE FROM t WHERE a = 'keep' AND pin IN (SELECT {})",
        "SELECT 'keep' WHERE EXISTS (SELECT FROM t WHERE {} = pin)",
        "INSERT INTO t (a, pin) VALUES ('keep', 1), ('keep', {})",
        "INSERT INTO t (a, pin) SELECT 'keep', {}",
        "INSERT INTO t VALUES (1, {}) RETURNING 'keep'",
        "UPDATE t SET pin = v.x, a = 'keep' FROM (VALUES ({})) v(x)",
        "MERGE INTO t USING u ON a = 'keep' WHEN NOT MATCHED THEN INSERT (pin) VALUES ({})",
        "ALTER TABLE t ALTER pin SET DEFAULT {}, ALTER a SET DEFAULT 'keep'",
    ],
)
def test_values_of_a_sensitive_column_are_masked(text):
    for value in ("'4711é'", "-4711", "$x$4711$x$"):
        masked, _ = redact(text.format(value), frozenset({"pin"}))
        assert "4711" not in masked
        assert "'keep'" in masked
        analyze(masked)
    assert redact(text.format("$3"), frozenset({"pin"}))[1] == {3}


@pytest.mark.parametrize(
    "text",
    [
        "CREATE ROLE r LOGIN ENCRYPTED PASSWORD /* c */ 'hunter2'",
        "CREATE USER MAPPING FOR r SERVER s OPTIONS (user 'r', \"password\" 'hunter2')",
        "CREATE SUBSCRIPTION s CONNECTION 'host=h hunter2' PUBLICATION p",
        "SELECT f('postgres://r:hunter2@h/d')",
        "SELECT dblink('hunter2', 'SELECT 1')",
        "DO $$BEGIN ALTER ROLE r PASSWORD 'hunter2'; END$$",
        "DO 'BEGIN ALTER ROLE r PASSWORD ''hunter2''; END'",
        "ALTER ROLE r PASWORD PASSWORD 'hunter2' oops",
        "ALTER ROLE r PASSWORD 'hunter2",
    ],
)
def test_passwords_are_always_masked(text):
    assert "hunter2" not in redact(text, frozenset())[0]


def test_with_no_list_of_columns_every_value_is_masked():
    assert redact("UPDATE t SET a = 1 WHERE b = $2", None) == ("UPDATE t SET a = '***' WHERE b = $2", {2})


def test_a_comment_at_either_end_is_left_out_of_the_key():
    tagged = [f"/* app {n} */ SELECT {n} FROM t /* trace='{n}' */;".encode() for n in (1, 22)]
    assert text_key(tagged[0]) == text_key(tagged[1]) is not None
    for doubtful in (b"SELECT '/* a */", b"SELECT 1 /* /* a */", b"/* a */ SELECT 1 /* b */; DELETE FROM t"):
        assert text_key(doubtful) is None


def test_writes_that_their_shape_bounds_have_equal_facts_for_equal_keys():
    """Such writes are sent without being parsed, so no literal may make one's filter always true."""
    heads = ["UPDATE t SET a = @ WHERE ", "DELETE FROM t WHERE ", "INSERT INTO t VALUES (@), (@) RETURNING "]
    terms = [
        "id = @",
        "id = @",
        "@ = @",
        "a LIKE @",
        "a IN (@)",
        "NOT a = @",
        "a IN (@, @)",
        "a NOT IN (@, @)",
        "a IN (a, @)",
        "(a = @ OR a <> @)",
        "@ < @",
        "@",
        "f(@)",
    ]
    literals = [["0", "1", "27"], ["''", "'%'", "'t'", "'now'", "'a''; --'"]]
    rng, compared = random.Random(2), 0
    for _ in range(3000):
        template = rng.choice(heads) + rng.choice([" AND ", " AND ", " OR "]).join(
            rng.choices(terms, k=rng.randint(1, 3))
        )
        kinds = [rng.choice(literals) for _ in range(template.count("@"))]
        groups = defaultdict(set)
        for _ in range(4):
            text = template.replace("@", "{}").format(*map(rng.choice, kinds))
            groups[text_key(text.encode())].add(analyze(text)[0].facts)
        for facts in groups.values():
            if any(all(write.pinned_columns or write.values_rows for write in one.writes) for one in facts):
                assert len(facts) == 1, template
                compared += 1
    assert compared > 1000
