"""Postgres's spellings of true and false."""

_WORDS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def boolean(text: str) -> bool | None:
    """None if Postgres would refuse it. It takes any prefix that only one of its words has.

    This is how a setting is read. A literal of type boolean may also have spaces around it: strip those first.
    """
    prefix = text.lower()
    meanings = [meaning for word, meaning in _WORDS.items() if word.startswith(prefix)]
    return meanings[0] if len(meanings) == 1 else None
