import codecs

import pytest

from pginterlock.files.text import FileError, decode, read_text
from pginterlock.printable import printable

TEXT = "name: café\nnext: 表\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_way_of_saving_gives_the_same_text(encoding, ending):
    assert decode(TEXT.replace("\n", ending).encode(encoding), "f") == TEXT


def test_a_big_endian_mark_is_followed():
    assert decode(codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), "f") == TEXT


def test_a_legacy_encoding_is_refused_with_its_line():
    with pytest.raises(FileError) as raised:
        decode("a: 1\r\nb: café\r\n".encode("cp1252"), "rules.yaml")
    assert str(raised.value) == "rules.yaml:2: byte 0xe9 is not valid UTF-8; save the file as UTF-8"


def test_a_zero_byte_is_refused():
    with pytest.raises(FileError, match=r"f:2: has a zero byte"):
        decode(b"SELECT 1;\n\0DELETE", "f")


def test_a_missing_file_a_folder_and_a_large_file_are_named(tmp_path):
    (tmp_path / "big").write_text("x" * 11)
    for name, cause in [("gone", "No such file"), ("", "Is a directory"), ("big", "limit of 10 bytes")]:
        with pytest.raises(FileError, match=cause):
            read_text(tmp_path / name, limit=10)


def test_terminal_controls_are_spelled_out():
    assert printable("a\x1b[2Jb\u202ec\n") == "a\\x1b[2Jb\\u202ec\n"


@pytest.mark.parametrize("encoding", ["utf-32-le", "utf-32-be"])
def test_utf_32_needs_no_mark(encoding):
    assert decode(TEXT.encode(encoding), "f") == TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (codecs.BOM_UTF8 + b"a\n\xe9\n", "f:2: byte 0xe9 is not valid UTF-8;"),
        (codecs.BOM_UTF16_BE + "a\n".encode("utf-16-be") + b"\xdc\x00", "f:2: byte 0xdc is not valid UTF-16-BE;"),
    ],
)
def test_a_mark_does_not_shift_the_byte_that_is_blamed(data, cause):
    with pytest.raises(FileError, match=cause):
        decode(data, "f")
