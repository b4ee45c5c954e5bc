"""Finds characters that look like a space, or like nothing, where YAML needs a plain space or nothing.

Text copied from a web page or a chat brings them. YAML takes them for letters, so it blames another line, or makes
them part of a name that then matches nothing.
"""

import re
from bisect import bisect_left

import yaml

_SPACES = "\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000"
_ZERO_WIDTH = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
_SPACE, _NOTHING, _EITHER = (re.compile(f"[{each}]") for each in (_SPACES, _ZERO_WIDTH, _SPACES + _ZERO_WIDTH))


def stray_space(text: str) -> int | None:
    """The position of the first. Inside a value or a comment they are the author's own, and are left alone."""
    if not _EITHER.search(text):
        return None
    seen = _NOTHING.sub("", _SPACE.sub(" ", text))  # the text as its author sees it
    scalars = _scalars(seen)
    if scalars is None:
        return None
    broken = _scalars(text) is None
    dropped = 0
    for found in _EITHER.finditer(text):
        position = found.start() - dropped
        dropped += bool(_NOTHING.match(found[0]))
        before = bisect_left(scalars, (position, 0))
        end = scalars[before - 1][1] if before else 0
        line = seen.rfind("\n", 0, position) + 1
        if position < end:
            # The lines of a long value are indented, and that is not part of the value.
            if broken and not seen[line:position].strip():
                return found.start()
        elif seen.find("#", max(line, end), position) < 0:
            return found.start()
    return None


def _scalars(text: str) -> list[tuple[int, int]] | None:
    """Where each key and value starts and ends. None if the text cannot be split into them."""
    try:
        tokens = yaml.scan(text, yaml.SafeLoader)
        return [(each.start_mark.index, each.end_mark.index) for each in tokens if isinstance(each, yaml.ScalarToken)]
    except yaml.YAMLError:
        return None
