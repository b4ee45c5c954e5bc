"""Who wrote a stderr line, from its log_line_prefix: by the setting where it is known, else by its look."""

import re
from functools import lru_cache
from typing import NamedTuple

MAX_PREFIX = 600
_UNKNOWN = (None, "", "[unknown]", "[unbekannt]", "[inconnu]", "[desconocido]", "[sconosciuto]")


class Origin(NamedTuple):
    process: str | None  # a pid or a session id
    database: str | None
    user: str | None
    application: str | None


def origin(process: object, database: object, user: object, application: object) -> Origin:
    fields = (process, database, user, application)
    return Origin(*(None if value in _UNKNOWN else str(value)[:128] for value in fields))


_TIME = (
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d(?::?\d\d(?!\d|\.\d))?| [A-Z][A-Za-z]{1,3}[TCDK]\b)?"
)
_TIMES = re.compile(rf"{_TIME}(?: (?:UTC|GMT)\b)?|\b\d{{10}}\.\d{{3}}\b")
_PROCESS = (
    re.compile(r"\b(?:pid|proc|process)[=:] ?(\d+)"),
    re.compile(r"\[ *(\d+) *(?:-\d+)?\]"),
    re.compile(r"(?<![\w.])([0-9a-f]{8}\.[0-9a-f]{1,8})(?![\w.])"),
    re.compile(r"^ *(\d+)(?![\w.])"),
)
_COUNTERS = re.compile(r"\[[\d-]+\]|\(\d{4,5}\)")
_KEYED = re.compile(r"\b(\w+)=(.*?)(?=[ ,;|]+\w+=|[ ,;|:]*$)")
_KEYS = {
    **dict.fromkeys(("db", "database", "dbname", "datname", "d"), "database"),
    **dict.fromkeys(("user", "usr", "username", "user_name", "usename", "u"), "user"),
    **dict.fromkeys(("app", "application", "appname", "application_name", "a"), "application"),
}
_AT = re.compile(r"(\[\w+\]|[\w.$-]*)@(\[\w+\]|[\w.$-]*)(?:[ /|:]+\[?(?!local\])([^\W\d][^\[\]=]*?)\]?[ :|]*$)?")
_BRACKETED = re.compile(r"\[(?!local\]|unknown\])([^\W\d][^\[\]=@]*)\](?!@)")
_ESCAPES = {
    "p": ("process", r"\d+"),
    "c": ("session", r"[0-9a-f]+\.[0-9a-f]+"),
    "d": ("database", r".{0,63}?"),
    "u": ("user", r".{0,63}?"),
    "a": ("application", r".{0,63}?"),
    **dict.fromkeys("mts", ("", r"[\d-]+ [\d:.]+ [\w+:-]+?")),
    **dict.fromkeys("lxPQ", ("", r"-?\d*")),
    **dict.fromkeys("nvehrL", ("", r"\S*?")),
    **dict.fromkeys("bi", ("", r"[\w ]*?")),
}


def _compile(setting: str) -> re.Pattern[str]:
    pattern, named, optional = "", set(), 0
    for padding, escape, literal in re.findall(r"%(-?\d*)(.)|([^%]+)", setting.rstrip()):
        if literal or escape == "%":
            pattern += re.escape(literal or "%")
        elif escape == "q":
            pattern, optional = pattern + "(?:", optional + 1
        elif escape in _ESCAPES:
            name, body = _ESCAPES[escape]
            group = f"(?P<{name}>{body})" if name and name not in named else body
            named.add(name)
            pattern += f" *+{group} *" if padding else group
    return re.compile(pattern + ")?" * optional + " *")


@lru_cache(maxsize=4096)
def _guess(prefix: str) -> Origin:
    fields = {}
    for key, value in _KEYED.findall(prefix):
        if name := _KEYS.get(key.lower()):
            # What follows the last value, such as a closing bracket or the pid, is not part of it.
            value = re.sub(r" *\[[\d-]+\].*", "", value)
            fields[name] = (value if "[" in value else value.partition("]")[0]).strip("\"'")
    if "user" not in fields and (at := _AT.search(_KEYED.sub("", prefix))):
        fields = {"user": at[1], "database": at[2], "application": at[3], **fields}
        if not fields["application"] and (bracketed := _BRACKETED.search(prefix)):
            fields["application"] = bracketed[1]
    return origin(None, fields.get("database"), fields.get("user"), fields.get("application"))


class Prefix:
    def __init__(self, setting: str | None) -> None:
        self._pattern = _compile(setting) if setting else None
        self.guessed = 0

    def read(self, text: str) -> Origin:
        if self._pattern and (found := self._pattern.fullmatch(text)):
            get = found.groupdict().get
            return origin(get("process") or get("session"), get("database"), get("user"), get("application"))
        self.guessed += 1
        # What changes from line to line comes out first, so that the cache of guesses hits.
        text = _TIMES.sub("", text)
        process = next((found[1] for pattern in _PROCESS if (found := pattern.search(text))), None)
        return Origin(process, *_guess(_COUNTERS.sub("[0]", text))[1:])
