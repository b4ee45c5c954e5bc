"""The value of a setting, read as Postgres reads it."""

import re

_WORDS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_NUMBER = re.compile(
    r"\s*\+?(?:0[xX]([0-9a-fA-F]+)|0([0-7]+)|((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?))\s*([a-z]*)\s*", re.ASCII
)
_MILLISECONDS = {"": 1, "us": 0.001, "ms": 1, "s": 1000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}


def boolean(text: str) -> bool | None:
    """None if Postgres would refuse it. It takes any prefix that only one of its words has.

    This is how a setting is read. A literal of type boolean may also have spaces around it: strip those first.
    """
    prefix = text.lower()
    meanings = [meaning for word, meaning in _WORDS.items() if word.startswith(prefix)]
    return meanings[0] if len(meanings) == 1 else None


def milliseconds(text: str) -> int | None:
    """A duration, such as a timeout. None if Postgres would refuse it."""
    found = _NUMBER.fullmatch(text)
    if found is None or found[4] not in _MILLISECONDS or len(text) > 100:
        return None
    number = int(found[1], 16) if found[1] else int(found[2], 8) if found[2] else float(found[3])
    total = number * _MILLISECONDS[found[4]]
    return round(total) if total < 2**31 else None
