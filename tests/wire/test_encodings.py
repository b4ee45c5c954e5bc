from pginterlock.wire.encodings import codec


def test_each_codec_reads_text_as_postgres_does(db):
    names = [name for (name,) in db.run("SELECT pg_encoding_to_char(n) FROM generate_series(0, 41) n")]
    assert {name for name in names if not codec(name)} <= {"EUC_TW", "MULE_INTERNAL", "SHIFT_JIS_2004", ""}
    for name in filter(codec, names):
        text = "a\\'~\"" + "".join(letter for letter in "éЖλאعกłş表中한" if letter.encode(codec(name), "ignore"))
        if name.startswith(("EUC", "GB", "BIG5", "SJIS", "UHC", "JOHAB")):
            text = "a\\'~\"中"  # their Latin and Cyrillic letters differ between vendors' tables
        assert bytes(db.value("SELECT convert_to(%s, %s)", [text, name])).decode(codec(name)) == text, name


def test_any_spelling_of_a_name_is_known():
    assert {codec(name) for name in ("UTF8", "utf-8", "'Utf_8'", "unicode")} == {"utf-8"}
    assert codec("klingon") is None
