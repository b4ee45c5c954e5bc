"""Postgres's names for encodings, and Python's."""

import re

_CODECS = {
    "UTF8": "utf-8",
    "UNICODE": "utf-8",
    # Postgres converts nothing for SQL_ASCII, so a byte over 127 has no meaning that the proxy could share.
    "SQLASCII": "ascii",
    "BIG5": "big5",
    "EUCCN": "gb2312",
    "EUCJP": "euc_jp",
    "EUCJIS2004": "euc_jis_2004",
    "EUCKR": "euc_kr",
    "GB18030": "gb18030",
    "GBK": "gbk",
    "JOHAB": "johab",
    "KOI8R": "koi8_r",
    "KOI8U": "koi8_u",
    # Postgres's SJIS is Microsoft's. SHIFT_JIS_2004 is left out: Python reads its backslash as a yen sign.
    "SJIS": "cp932",
    "UHC": "cp949",
    **{f"ISO8859{part}": f"iso8859_{part}" for part in (5, 6, 7, 8)},
    **{f"LATIN{n}": f"iso8859_{part}" for n, part in enumerate((1, 2, 3, 4, 9, 10, 13, 14, 15, 16), 1)},
    **{f"WIN{page}": f"cp{page}" for page in (866, 874, *range(1250, 1259))},
}


def codec(client_encoding: str) -> str | None:
    """None where Python has no codec that reads SQL as Postgres does."""
    return _CODECS.get(re.sub(r"[^A-Z0-9]", "", client_encoding.upper()))
