"""JSON with comments, TOML and env files. An error gives the line and never quotes it: it may hold a password."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pginterlock.files.text import FileError, read_text

# An unclosed string or comment runs to the end, so that no text is scanned twice.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENTS = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/|(/\*.*)", re.DOTALL)
_TRAILING_COMMAS = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_ASSIGNMENT = re.compile(r"""\s*(?:export\s+)?(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(.*))""")


def _text(path: Path) -> str:
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe would block for ever
        raise FileError(str(path), None, "is not a regular file")
    return read_text(path)


def _blank(found: re.Match[str]) -> str:
    return found[0] if found.lastindex else " " + "\n" * found[0].count("\n")


def read_config(path: Path) -> dict[str, Any]:
    source, text = str(path), _text(path)
    try:
        if path.suffix.lower() == ".toml":
            return tomllib.loads(text)
        text = _TRAILING_COMMAS.sub(_blank, _COMMENTS.sub(_blank, text))
        document = json.loads(text, strict=False) if text.strip() else {}
    except json.JSONDecodeError as error:
        raise FileError(source, error.lineno, f"is not valid JSON: {error.msg.removesuffix(' at')}") from None
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+), column \d+\)$", str(error))
        raise FileError(source, int(line[1]) if line else None, "is not valid TOML") from None
    except (RecursionError, ValueError):
        raise FileError(source, None, "is nested too deeply, or has a number that is too long") from None
    if not isinstance(document, dict):
        raise FileError(source, None, "is not a JSON object")
    return document


def read_env_file(path: Path) -> dict[str, str]:
    assignments = filter(None, map(_ASSIGNMENT.match, _text(path).split("\n")))
    return {found[1]: found[2] or found[3] or (found[4] or "").split(" #")[0].strip() for found in assignments}
