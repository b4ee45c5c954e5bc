"""Makes text safe to show: no character in it can move a cursor, or hide or reorder what a person reads."""

import re
import unicodedata
from collections.abc import Callable

_UNUSUAL = re.compile(r"[^ -~]")
# Python calls these printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def _backslashed(character: str) -> str:
    return ascii(character)[1:-1]


def printable(
    text: str, spell: Callable[[str], str] = _backslashed, *, keep: str = "\t\n", blanks: bool = False
) -> str:
    """Replaces each control, bidi and zero-width character that is not in `keep` with what `spell` gives for it.

    `blanks` also replaces those that draw nothing but are part of some emoji and scripts.
    """

    def replace(found: re.Match[str]) -> str:
        each = found[0]
        hidden = not each.isprintable() or (blanks and _BLANK.match(each))
        return spell(each) if hidden and each not in keep else each

    return _UNUSUAL.sub(replace, text)


def spaced(text: str) -> str:
    """One line, with a space in place of each character that is not printable."""
    return printable(text, lambda _: " ", keep="")


def character_name(character: str) -> str:
    """Such as `U+00A0 (no-break space)`."""
    name = unicodedata.name(character, "").lower()
    return f"U+{ord(character):04X}" + (f" ({name})" if name else "")
