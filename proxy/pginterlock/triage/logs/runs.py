"""Messages to runs: one execution of a statement, with its duration and bound values joined to it."""

import re
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from pginterlock.triage.logs.messages import Message
from pginterlock.triage.logs.prefix import Origin

MAX_OPEN = 10_000
MAX_OPEN_TEXT = 4_000_000

# Postgres's own words in English, German, French, Spanish and Italian.
_DURATION = re.compile(r"(?:duration|Dauer|durée|duración|durata)\s?: (\d{1,15}(?:[.,]\d+)?) ms[\s,]*")
_STAGE = re.compile(
    r"""(?:(?P<statement>statement|Anweisung|instruction|sentencia|istruzione)
        | (?P<parse>parse:?|Parsen|analyse|analisi)\ [^\n]*?
        | (?P<bind>bind|Binden|lien)\ [^\n]*?
        | (?P<fetch>execute\ fetch\ from|Ausführen\ Fetch\ von|exécute\ fetch\ à\ partir\ de|ejecutar\ fetch\ desde
            |esecuzione\ di\ fetch\ da)\ [^\n]*?
        | (?P<execute>execute|Ausführen|exécute|ejecutar|esecuzione\ di)\ [^\n]*?
        )\s?:\s""",
    re.VERBOSE,
)
_PARAMETERS = re.compile(r"(?:parameters|parameter|paramètres|parámetros|parametri)\s?: ", re.IGNORECASE)
_SIGNALS = {
    "deadlocks": "deadlock detected|Verklemmung",
    "lock_waits": r"process \d+ still waiting for|Prozess \d+ wartet",
    "timeouts": r"canceling statement due to \w+ timeout|storniere Anfrage wegen Zeit",
    "temporary_files": "temporary file:|temporäre Datei:",
    "frequent_checkpoints": "checkpoints are occurring too frequently",
    "crashes": r".{0,60}\(PID \d+\) was terminated by signal",
}
_SIGNAL = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _SIGNALS.items()))
_FOLLOWS = {("parse", "bind"), ("parse", "execute"), ("bind", "execute"), ("execute", "fetch"), ("fetch", "fetch")}


@dataclass(slots=True)
class Run:
    origin: Origin
    sql: str
    stage: str  # the last that was logged
    ms: float | None
    awaits_duration: bool
    executed: bool  # False for a statement that was only prepared, or for more rows from an earlier run
    parameters: str = ""  # as the log lists them


class Joiner:
    """Keeps each backend's latest run open, since its duration, values and later stages come on later lines."""

    def __init__(self, finished: Callable[[Run], None]) -> None:
        self.signals: Counter[str] = Counter()
        self.lone_durations = 0
        self.plans = 0
        self.joined_without_pid = 0
        self._finished = finished
        self._open: OrderedDict[object, Run] = OrderedDict()
        self._size = 0

    def add(self, message: Message) -> None:
        writer, severity, text, detail = message
        backend = writer.process or writer
        if severity == "DETAIL":
            self._attach(backend, text)
            return
        if severity == "LOG":
            duration = _DURATION.match(text)
            ms = float(duration[1].replace(",", ".")) if duration else None
            start = duration.end() if duration else 0
            if stage := _STAGE.match(text, start):
                self._stage(backend, writer, stage.lastgroup or "", text[stage.end() :], ms)
                self._attach(backend, detail)
                return
            if ms is not None:
                self._duration(backend, ms, text[start:])
                return
        elif severity in ("ERROR", "FATAL", "PANIC"):
            self.signals["errors" if severity == "ERROR" else severity.lower()] += 1
            self._close(backend)  # a statement that failed gets no duration
        if severity != "OTHER" and (signal := _SIGNAL.match(text)):
            self.signals[signal.lastgroup or ""] += 1

    def finish(self) -> None:
        while self._open:
            self._close(next(iter(self._open)))

    def _stage(self, backend: object, writer: Origin, stage: str, sql: str, ms: float | None) -> None:
        run = self._open.get(backend)
        # Planning happens in Bind, so a Bind that alone was slow enough to be logged stands for its run.
        executed = stage not in ("parse", "fetch")
        if run and (run.stage, stage) in _FOLLOWS and run.sql == sql:
            run.stage, run.awaits_duration, run.executed = stage, ms is None, run.executed or executed
            if ms is not None:
                run.ms = (run.ms or 0) + ms
            return
        self._close(backend)
        self._open[backend] = Run(writer, sql, stage, ms, ms is None, executed)
        self._grow(len(sql))

    def _duration(self, backend: object, ms: float, rest: str) -> None:
        run = self._open.get(backend)
        if rest:
            self.plans += rest.startswith("plan:")  # auto_explain repeats a duration that has its own line
        elif run and run.awaits_duration:
            run.ms, run.awaits_duration = (run.ms or 0) + ms, False
            self.joined_without_pid += run.origin.process is None
        else:
            self.lone_durations += 1

    def _attach(self, backend: object, detail: str) -> None:
        if detail and (found := _PARAMETERS.match(detail)) and (run := self._open.get(backend)) and not run.parameters:
            run.parameters = detail[found.end() :]
            self._grow(len(run.parameters))

    def _grow(self, size: int) -> None:
        self._size += size
        while len(self._open) > MAX_OPEN or self._size > MAX_OPEN_TEXT:
            self._close(next(iter(self._open)))

    def _close(self, backend: object) -> None:
        if run := self._open.pop(backend, None):
            self._size -= len(run.sql) + len(run.parameters)
            self._finished(run)
