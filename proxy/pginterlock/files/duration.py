"""Lengths of time as people write them. The client commands import this, so it imports nothing heavy."""

import re

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_PLAIN = re.compile(r"\s*(\d{1,12}(?:\.\d+)?|\.\d+)\s*(ms)?\s*", re.IGNORECASE)
_PART = re.compile(r"(\d{1,12}(?:\.\d{1,6})?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*")


def parse_duration(text: str) -> float:
    """Seconds in "90s", "15m" or "1h30m". A bare number is refused: one reader means seconds, another minutes."""
    cleaned = text.strip().lower()
    if not cleaned or _PART.sub("", cleaned):
        raise ValueError(f"{text!r} is not a length of time: write it like 90s, 15m, 2h or 7d")
    return sum(float(number) * _UNITS[unit[0]] for number, unit in _PART.findall(cleaned))


def config_seconds(value: object) -> object:
    """For a config key, where a bare number is seconds and "500ms" is allowed too."""
    if not isinstance(value, str | bool):
        return value
    if plain := _PLAIN.fullmatch(str(value)):
        return float(plain[1]) / (1000 if plain[2] else 1)
    try:
        return parse_duration(str(value))
    except ValueError:
        raise ValueError("expected a length of time, such as 20, 20s, 500ms or 5m") from None


def format_duration(seconds: float) -> str:
    """The two largest units: "2h 5m"."""
    rest = max(0, round(seconds))
    parts: list[str] = []
    for unit, size in _UNITS.items():
        number, rest = divmod(rest, size)
        if number or parts:
            parts.append(f"{number}{unit}" if number else "")
    return " ".join(parts[:2]).strip() or "0s"
