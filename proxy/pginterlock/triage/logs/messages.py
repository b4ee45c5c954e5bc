"""Lines to messages. The format is told line by line, so a file may mix stderr, syslog, csvlog and jsonlog."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson

from pginterlock.triage.logs.lines import CUT, MAX_TEXT
from pginterlock.triage.logs.prefix import MAX_PREFIX, Origin, Prefix, origin

_SEVERITIES = {
    word: severity
    for severity, words in {
        "LOG": "LOG",
        "ERROR": "ERROR FEHLER ERREUR ERRORE",
        "FATAL": "FATAL FATALE",
        "PANIC": "PANIC PANIK PANIQUE PANICO",
        "WARNING": "WARNING WARNUNG ATTENTION ATTENZIONE",
        "DETAIL": "DETAIL DÉTAIL DETALLE DETTAGLI",
        "OTHER": "DEBUG INFO NOTICE HINT QUERY CONTEXT LOCATION STATEMENT BACKTRACE HINWEIS TIPP ANFRAGE ZUSAMMENHANG "
        "KONTEXT ORT ANWEISUNG ASTUCE REQUÊTE CONTEXTE EMPLACEMENT INSTRUCTION CONSULTA CONTEXTO UBICACIÓN SENTENCIA "
        "SUGERENCIA NOTIFICA SUGGERIMENTO CONTESTO POSIZIONE ISTRUZIONE",
    }.items()
    for word in words.split()
}
_MARK = re.compile(rf"({'|'.join(_SEVERITIES)}) ?:  (?:[0-9A-Z]{{5}}: )?")
_LOG_MARK = re.compile(r"(LOG):  (?:00000: )?")
# Postgres puts two spaces after the severity; a log that was pasted somewhere may have kept one.
_PASTED_MARK = re.compile(r"\b(LOG|ERROR|FATAL|DETAIL|HINT|CONTEXT|STATEMENT): ")
_PASTED = re.compile(r"\[\d+\]|\bLOG: ")
_FIELD = r'(?:"(?:[^"]|"")*+"|[^,;\t"]*+)\1'
# The group is the delimiter: a spreadsheet may have saved the file with semicolons or tabs.
_CSV_START = re.compile(
    rf'"?\d{{4}}-\d\d-\d\d[ T][^,;\t]{{8,32}}+([,;\t]){_FIELD}{_FIELD}"?\d*"?\1{_FIELD}{_FIELD}"?\d*"?\1'
)
_SYSLOG = re.compile(r"[^\[]{10,120} [\w.-]+\[(\d+)\]: \[\d+-(\d+)\] ")
_CSV_COLUMNS = 22  # through `location`; application_name and later columns came with later versions


class Message(NamedTuple):
    origin: Origin
    severity: str
    text: str  # ends with CUT where it was too long
    detail: str = ""


def _severity_mark(line: str) -> re.Match[str] | None:
    colon = line.find(":  ", 0, MAX_PREFIX)
    if colon >= 3 and (mark := _LOG_MARK.match(line, colon - 3) or _MARK.search(line, max(0, colon - 14), MAX_PREFIX)):
        return mark
    return _PASTED_MARK.search(line, 0, MAX_PREFIX) if _PASTED.search(line, 0, MAX_PREFIX) else None


def _plain_spaces(line: str) -> str:
    """A log that was copied from a web page has no-break spaces. From the first quote on, they may be a value's own."""
    before, quote, rest = line.partition("'")
    return before.replace("\xa0", " ") + quote + rest


class _Text:
    """A message that is still growing, line by line."""

    __slots__ = ("parts", "size")

    def __init__(self, first: str) -> None:
        self.parts, self.size = [first], len(first)

    def add(self, more: str) -> None:
        if self.size < MAX_TEXT:
            self.size += len(more)
            self.parts.append(more if self.size < MAX_TEXT else more + CUT)

    def __str__(self) -> str:
        return "".join(self.parts)


class Reader:
    def __init__(self, log_line_prefix: str | None = None) -> None:
        self.prefix = Prefix(log_line_prefix)
        self.lines = 0
        self.unparsed = 0
        self.formats: Counter[str] = Counter()  # messages in each
        csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_TEXT))

    def read(self, lines: Iterable[str]) -> Iterator[Message]:
        head: tuple[Origin, str] | None = None  # of the stderr message that `text` holds
        record: _Text | None = None  # a CSV record with a quoted field still open
        text, record_lines, delimiter = _Text(""), 0, ","
        for line in lines:
            self.lines += 1
            if record is not None:
                # Inside a field every quote is doubled, so `,"x` there means that the record was torn.
                if _CSV_START.match(line) and re.search(f'{delimiter}"[^"{delimiter}]', line):
                    self.unparsed += record_lines
                    record = None
                else:
                    record.add("\n" + line)
                    record_lines += 1
                    if line.count('"') % 2:
                        if message := self._csv(str(record), delimiter):
                            yield message
                        else:
                            self.unparsed += record_lines
                        record = None
                    continue
            if not line:
                continue
            if "\xa0" in line:
                line = _plain_spaces(line)
            first = line[0]
            if head and (first == "\t" or (first == " " and not self._starts_message(line))):
                text.add("\n" + (line[1:] if first == "\t" else line))
                continue
            syslog = _SYSLOG.match(line) if "]: [" in line else None
            if syslog:
                line = line[syslog.end() :].replace("#011", "\t").replace("#015", "")
                if syslog[2] != "1":
                    if head and head[0].process == syslog[1]:
                        text.add("\n" + line[1:] if line.startswith("\t") else line)
                    else:
                        self.unparsed += 1
                    continue
            if head:
                yield Message(*head, str(text))
                head = None
            if first in "{\ufeff" and (message := self._json(line.lstrip("\ufeff"))):
                yield message
                continue
            if start := _CSV_START.match(line):
                delimiter = start[1]
                if line.count('"') % 2:
                    record, record_lines = _Text(line), 1
                    continue
                if message := self._csv(line, delimiter):
                    yield message
                    continue
            if first != "\t" and not line.startswith('{"') and (mark := _severity_mark(line)):
                writer = self.prefix.read(line[: mark.start()])
                head = (writer._replace(process=syslog[1]) if syslog else writer, _SEVERITIES[mark[1]])
                text = _Text(line[mark.end() :])
                self.formats["syslog" if syslog else "stderr"] += 1
            elif not line.isspace():
                self.unparsed += 1
        if head:
            yield Message(*head, str(text))
        if record is not None:
            self.unparsed += record_lines

    @staticmethod
    def _starts_message(line: str) -> bool:
        """A padded prefix, such as %7p, also begins with a space."""
        return line.lstrip()[:1].isdigit() and bool(_MARK.search(line, 0, MAX_PREFIX))

    def _csv(self, record: str, delimiter: str) -> Message | None:
        head, cut, _ = record.partition(CUT)
        try:
            row = next(csv.reader([head + cut], delimiter=delimiter))
        except csv.Error:
            return None
        if len(row) < (14 if cut else _CSV_COLUMNS):
            return None
        row += [""] * (_CSV_COLUMNS + 1 - len(row))
        self.formats["csvlog"] += 1
        return Message(origin(row[3], row[2], row[1], row[22]), _SEVERITIES.get(row[11], "LOG"), row[13], row[14])

    def _json(self, line: str) -> Message | None:
        head, cut, _ = line.partition(CUT)
        # A line that was cut most likely ends inside its message, perhaps in an escape: step back, and close it.
        closed = (f'{head[:-back]}"{end}' for back in range(1, 13) for end in ("}", "}}"))
        for attempt in closed if cut else [line]:
            try:
                fields = orjson.loads(attempt)
            except orjson.JSONDecodeError:
                continue
            if not isinstance(fields, dict):
                return None
            if isinstance(fields.get("record"), dict):
                fields = fields["record"]
            if cut and isinstance(fields.get(last := next(reversed(fields), "")), str):
                fields[last] += CUT
            get = fields.get
            text, severity = get("message"), get("error_severity")
            if not isinstance(text, str) or not isinstance(severity, str):
                return None
            self.formats["jsonlog"] += 1
            writer = origin(
                get("pid") or get("process_id") or get("session_id"),
                get("dbname") or get("database_name"),
                get("user") or get("user_name"),
                get("application_name"),
            )
            return Message(writer, _SEVERITIES.get(severity, "LOG"), text, str(get("detail") or ""))
        return None
