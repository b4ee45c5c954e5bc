"""The runbook's state on disk. state.json holds no secret and no value from a statement; those have their own files."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from pginterlock.triage.findings import BadInput

VERSION = 1


class Stored(BaseModel):
    version: int = VERSION


class Server(BaseModel):
    host: str
    port: int
    database: str
    user: str
    server_version: int
    standby: bool
    sees_all: bool  # other roles' activity and statements
    statements_schema: str | None  # where pg_stat_statements can be read
    log_line_prefix: str


class Family(BaseModel):
    id: str
    rank: int
    normalized_sql: str
    count: int
    total_ms: float
    max_ms: float | None  # None where no run was timed
    mean_ms: float | None
    database: str | None
    user: str | None
    application: str | None
    truncated: bool = False


class State(Stored):
    inspected: bool = False
    logs: list[str] = []  # those in which something was recognised
    log_line_prefix: str | None = None
    server: Server | None = None
    limitations: list[str] = []  # of the evidence, and so of every step
    families: list[Family] = []
    obstacles: dict[str, list[str]] = {}  # for each family explained, what stands in the way of ANALYZE


class Connection(Stored):
    dsn: str | None = None


class Sample(BaseModel):
    sql: str
    values: list[str | None] | None = None


class Samples(Stored):
    families: dict[str, Sample] = {}  # each one's slowest run


_FILES = {State: "state.json", Connection: "connection.json", Samples: "samples.json"}
S = TypeVar("S", bound=Stored)


class Workspace:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()

    def path(self, model: type[Stored]) -> Path:
        return self.folder / _FILES[model]

    def load(self, model: type[S]) -> S:
        path = self.path(model)
        try:
            fields = orjson.loads(path.read_bytes())
            if fields["version"] > VERSION:
                raise BadInput(f"{path} was written by a newer interlock. Upgrade, or use another --workspace.")
            return model.model_validate(fields)
        except FileNotFoundError:
            return model()
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}") from None
        except (orjson.JSONDecodeError, ValidationError, KeyError, TypeError):
            raise BadInput(f"{path} is damaged, or is not triage's. Remove it, or use another --workspace.") from None

    @contextmanager
    def edit(self) -> Iterator[State]:
        """The latest state, saved when the block ends. Steps that run side by side take turns here."""
        try:
            if not self.folder.exists():
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                (self.folder / ".gitignore").write_text("*\n")
            with (self.folder / "lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                state = self.load(State)
                yield state
                self.save(state)
        except OSError as error:
            raise BadInput(f"cannot write to the workspace {self.folder}: {error.strerror}") from None

    def save(self, content: Stored) -> None:
        """Call it inside `edit`. A reader sees the old file or the new one, and only its owner can read either."""
        path = self.path(type(content))
        descriptor, temporary = tempfile.mkstemp(dir=self.folder, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.write(content.model_dump_json(indent=2))
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
