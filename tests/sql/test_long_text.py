"""Text of up to 65,536 characters is read on the event loop, so the work must stay in proportion to its length."""

import random

from pginterlock.sql import parser
from pginterlock.sql.facts import SqlError


def test_the_scanner_is_given_only_ascii_and_finds_the_same_tokens(monkeypatch):
    scan, given = parser.parser.scan, []
    monkeypatch.setattr(parser.parser, "scan", lambda text: given.append(text) or scan(text))
    pieces = [
        "$中$",
        "$文$",
        "$Q$",
        "$Q0$",
        "$é中文x$",
        "$$",
        "$",
        "'$5或$10'",
        "'",
        "中",
        "a",
        " ",
        " ",
        ",",
        "$1",
        "/*é*/",
    ]
    generator, scanned = random.Random(0), 0
    for _ in range(5000):
        text = "".join(generator.choices(pieces, k=generator.randint(1, 9)))
        try:
            expected = [(start, end + 1) for start, end, *_ in scan(text)]
        except parser.parser.ParseError:
            expected = None
        try:
            found = [(token.start, token.end) for token in parser.scan(text, comments=True)]
        except SqlError:
            found = None
        assert found == expected, text
        scanned += found is not None
    assert scanned > 1000 and all(text.isascii() for text in given)
