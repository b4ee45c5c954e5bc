import psycopg

from pginterlock.sql.setting_values import boolean


def test_booleans_are_read_as_postgres_reads_them(db):
    words = ("true", "FALSE", "Yes", "no", "on", "off", "1", "0", "10", "truer", " on")
    for text in {word[:length] for word in words for length in range(6)}:
        try:
            expected = db.value("SELECT set_config('enable_sort', %s, false)", [text]) == "on"
        except psycopg.errors.InvalidParameterValue:
            expected = None
        assert boolean(text) is expected, text
