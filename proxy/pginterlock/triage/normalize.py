"""SQL without its values. A tokenizer, not a parser: logs hold broken and cut-off statements, and millions of them."""

import itertools
import re
from functools import lru_cache

_VALUE = "\0"
_CACHED_UP_TO = 2000
# The lookahead lets the engine pass over most characters with one test. A literal that is cut off runs to the end.
_TOKEN = re.compile(
    r"""(?=[-/'"$.0-9EeBbXxNnUu])(?:
        (?P<name>"[^"]*+"?)
      | (?P<comment>--[^\n\r]*+)
      | (?P<block>/\*)
      | (?<![\w$])[Ee]'(?:[^'\\]++|\\.?|'')*+'?
      | (?:(?<![\w$])(?:[BbXxNn]|[Uu]&))?'(?:[^']++|'')*+'?
      | (?<![\w$])(?:
            \$(?P<parameter>\d++)
          | (?P<tag>\$(?:[^\W\d]\w*+)?\$)
          | 0[xXoObB][0-9a-fA-F_]++
          | (?:\d[\d_]*+\.?[\d_]*+|\.\d++)(?:[Ee][+-]?\d++)?
        ))""",
    re.VERBOSE | re.DOTALL,
)
_BLOCK_EDGE = re.compile(r"/\*|\*/")
_SIGN = re.compile(r"([=<>(,\[] ?|\b(?:and|between|select|then|else) )[-+] ?\0", re.IGNORECASE)
_LIST = re.compile(r"(\bin ?\(|\barray ?\[) ?(\0(?:::\w+)?)(?: ?, ?\0(?:::\w+)?)*+ ?(?=[)\]])", re.IGNORECASE)
_ROW = r"\((?:[^()]++|\([^()]*+\))*+\)"
_ROWS = re.compile(rf"(\bvalues ?{_ROW})(?: ?, ?{_ROW})++", re.IGNORECASE)
_LOOSE_SPACE = re.compile(r" (?!\w)|(?<!\w) ")


def _strip(sql: str) -> tuple[str, int]:
    """The text with each value as _VALUE and no comments, and its highest $n."""
    parts, position, highest = [], 0, 0
    while token := _TOKEN.search(sql, position):
        parts.append(sql[position : token.start()])
        position, kind = token.end(), token.lastgroup
        if kind == "name":
            parts.append(token[0])
        elif kind == "comment":
            parts.append(" ")
        elif kind == "block":
            depth = 1
            while depth and (edge := _BLOCK_EDGE.search(sql, position)):
                depth, position = depth + (1 if edge[0] == "/*" else -1), edge.end()
            position = len(sql) if depth else position
            parts.append(" ")
        else:
            if kind == "tag":
                end = sql.find(token[0], position)
                position = len(sql) if end < 0 else end + len(token[0])
            elif kind == "parameter":
                highest = max(highest, int(token["parameter"][:6]))
            parts.append(_VALUE)
    parts.append(sql[position:])
    return "".join(parts), highest


def _fold(stripped: str) -> tuple[str, str]:
    text = " ".join(stripped.split()).rstrip("; ")
    text = _ROWS.sub(r"\1", _LIST.sub(r"\1\2", _SIGN.sub("\\1\0", text)))
    pieces = text.split('"')
    pieces[::2] = [_LOOSE_SPACE.sub("", piece).lower() for piece in pieces[::2]]
    return '"'.join(pieces), text


_fold_cached = lru_cache(maxsize=1024)(_fold)


def fingerprint(sql: str) -> tuple[str, str]:
    """A key that ignores values, comments, spacing, letter case and the length of lists; and text for `numbered`."""
    stripped = _strip(sql)[0]
    return _fold_cached(stripped) if len(stripped) <= _CACHED_UP_TO else _fold(stripped)


def numbered(text: str) -> str:
    numbers = itertools.count(1)
    return re.sub(_VALUE, lambda _: f"${next(numbers)}", text)


def normalize(sql: str) -> str:
    return numbered(fingerprint(sql)[1])


def highest_parameter(sql: str) -> int:
    return _strip(sql)[1]
