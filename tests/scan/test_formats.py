import pytest

from pginterlock.files.text import FileError
from pginterlock.scan.formats import read_config, read_env_file


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("// nothing yet\n/* at all */", {}),
        ('{"a": "\\ud83d\\ude00", "b": "one\ttwo",} // end', {"a": "😀", "b": "one\ttwo"}),
        ("{a: 'b'}", {"a": "b"}),
    ],
)
def test_json_as_editors_allow_it(tmp_path, text, expected):
    (tmp_path / "mcp.json").write_text(text)
    assert read_config(tmp_path / "mcp.json") == expected


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('// a\n{"a": @}', ":2: is not valid JSON: unexpected text at column 7"),
        ('{"a":', ":1: is not valid JSON: it ends too soon"),
        ("/* open", ":1: is not valid JSON: it ends too soon"),
    ],
)
def test_broken_json_is_placed_and_not_quoted(tmp_path, text, error):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(FileError) as raised:
        read_config(tmp_path / "mcp.json")
    assert str(raised.value).endswith(error)


def test_an_env_file_keeps_its_references_and_names_a_broken_line(tmp_path):
    lines = ["export A = 1 # one", "B='${A} #'", 'C="two\nlines"', "D=", "BARE", "some words", "", 'E="open', "F=a#b"]
    (tmp_path / ".env").write_text("\n".join(lines))
    variables, errors = read_env_file(tmp_path / ".env")
    assert variables == {"A": "1", "B": "${A} #", "C": "two\nlines", "D": "", "F": "a#b"}
    assert [error.line for error in errors] == [9]


def test_an_assignment_that_cannot_be_read_is_not_safe(machine):
    machine.write(".env", 'DATABASE_URL="postgresql://app:hunter2@db/shop\n')
    report = machine.entry({"command": "postgres-mcp", "envFile": ".env"}, "--offline")
    assert report["grade"] in ("C", "D")
    assert ".env:1: is not a valid assignment" in str(report) and "hunter2" not in str(report)
