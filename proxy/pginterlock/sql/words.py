"""Looks for words in text of any length, on the event loop."""

import re


class Words:
    """Whole words, in any letter case, wherever they stand: in a comment or a string too.

    One expression for them all would be tried at every character, and take a second for 8 MB. An expression that
    starts with plain letters is tried only where those are.
    """

    def __init__(self, words: str) -> None:
        self._patterns = [re.compile(rf"{word}(?<!\w{word})\b") for word in map(re.escape, words.lower().split())]

    def any_in(self, text: str) -> bool:
        lowered = text.lower()
        return any(pattern.search(lowered) for pattern in self._patterns)
