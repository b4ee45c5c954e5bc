"""Where the settings come from: flags over a file. It knows which of them to blame for a fault."""

import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from pginterlock.files.document import Document, Place
from pginterlock.files.text import FileError
from pginterlock.server.config import Config


class ConfigSource:
    """Reads the file when it is made, and raises FileError."""

    def __init__(self, path: Path | None, flags: Mapping[str, object]) -> None:
        self.path = path
        self.flags = flags
        self._document = Document.read(path, environment=True) if path else None
        from_file = self._document.parse(Config) if self._document else Config.model_validate({})
        try:
            from_flags = Config.model_validate(flags)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
            raise self.fault(first["loc"], cause) from None
        update = {key: getattr(from_flags, key) for key in flags}
        if "record" in update:
            update["record"] = from_file.record.model_copy(update={"dsn": from_flags.record.dsn})
        self.config = from_file.model_copy(update=update)

    def fault(self, place: Place, cause: str) -> FileError:
        key = str(place[0])
        if key in self.flags or self._document is None:
            return FileError("--" + key.replace("_", "-"), None, cause)
        name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
        return self._document.error(place, f"{name[1:]}: {cause}")

    def folder(self, key: str) -> Path:
        """Where a relative path under this key starts."""
        return self.path.absolute().parent if self.path and key not in self.flags else Path.cwd()

    def locate(self, key: str, path: str) -> Path:
        return self.folder(key) / os.path.expanduser(path)
