"""A whole scan, as the document that `interlock scan --json` prints."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pginterlock.files.text import FileError
from pginterlock.scan import places, rubric
from pginterlock.scan.connections import Connection, connections_of
from pginterlock.scan.probe import Access, probe_all
from pginterlock.scan.servers import read_servers

VERSION = 1


def scan(paths: Sequence[str], *, offline: bool, timeout: float) -> dict[str, Any]:
    """The grade is the worst connection's, or None where there was no file to read."""
    environment = dict(os.environ)
    files: list[str] = []
    errors: list[FileError] = []
    connections: list[Connection] = []
    for found in places.find(paths, environment):
        if isinstance(found, FileError):
            errors.append(found)
            continue
        try:
            connections += [each for server in read_servers(found, environment) for each in connections_of(server)]
            files.append(str(found))
        except FileError as error:
            errors.append(error)
        except (RecursionError, ValueError):
            errors.append(
                FileError(str(found), None, "has a value that is nested too deeply, or a path that is not one")
            )

    obstacles = [_obstacle(connection, offline) for connection in connections]
    probed = iter(probe_all([each for each, why in zip(connections, obstacles, strict=True) if not why], timeout))
    graded = [_graded(each, why or next(probed)) for each, why in zip(connections, obstacles, strict=True)]
    unread = [rubric.unreadable(error.source, str(error)) for error in errors]
    score = min([each["score"] for each in graded] + [rubric.score(unread[:1])]) if files or errors else None
    return {
        "version": VERSION,
        "grade": None if score is None else rubric.grade(score),
        "score": score,
        "files": files,
        "errors": [{"file": error.source, "line": error.line, "cause": error.cause} for error in errors],
        "connections": sorted(graded, key=lambda each: each["score"]),
        "deductions": [*(deduction for each in graded for deduction in each["deductions"]), *map(asdict, unread)],
    }


def _obstacle(connection: Connection, offline: bool) -> str | None:
    return connection.obstacle or ("the scan was offline" if offline else None)


def _graded(connection: Connection, access: Access | str) -> dict[str, Any]:
    server, deductions = connection.server, rubric.deductions(connection, access)
    score = rubric.score(deductions)
    return {
        "file": server.file,
        "client": server.client,
        "server": server.name,
        "project": server.project,
        "disabled": server.disabled,
        "target": connection.target,
        "checked": isinstance(access, Access),
        "proxied": access.proxied if isinstance(access, Access) else None,
        "grade": rubric.grade(score),
        "score": score,
        "deductions": [asdict(deduction) for deduction in deductions],
    }
