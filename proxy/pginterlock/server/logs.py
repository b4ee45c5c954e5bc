"""Logs as JSON, one line each, on standard error."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            # asyncio goes on to print the objects involved, with their contents.
            "message": message.partition("\n")[0] if record.name == "asyncio" else message,
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's text can quote SQL or a value. Its type and its path through the code cannot.
            frames = traceback.extract_tb(error.__traceback__)
            line["exception"] = type(error).__qualname__
            line["traceback"] = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames[-30:]]
        return json.dumps(line, default=str)


def configure(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    # Libraries say too much below this level: httpx logs each webhook's URL, which can be a secret.
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, logging.getLevelName(level.upper())), force=True)
    logging.getLogger("pginterlock").setLevel(level.upper())
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)  # its warnings quote SQL
    logging.captureWarnings(True)
