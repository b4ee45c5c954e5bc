"""One transaction's changes, put by until its end shows whether it was an agent's."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import IO

from pginterlock.record.images import CHUNK_BYTES
from pginterlock.wire import pgoutput

MOST_MARKERS = 100


class Spool:
    """Keeps one chunk in memory, and the others in a file that has no name. Rows are counted, never decoded."""

    def __init__(self, xid: int) -> None:
        self.xid = xid
        self.ids: list[str] = []  # from genuine markers
        self.counts: Counter[bytes] = Counter()  # by a change's first five bytes: its kind and its table's OID
        self.partial: set[int] = set()  # tables with a change that lacks its before image
        self.truncated: set[int] = set()
        self._chunk = bytearray()
        self._rows = 0
        self._described: dict[bytes, bytes] = {}
        self._file: IO[bytes] | None = None
        self._filed: list[tuple[int, int]] = []

    def mark(self, id: str) -> None:
        self.ids = sorted({*self.ids, id})[-MOST_MARKERS:]

    def add(self, message: bytes, relation: bytes) -> None:
        """`relation` is the newest Relation message for the table that `message` changes."""
        oid = message[1:5]
        if self._described.get(oid) is not relation:
            self._described[oid] = relation
            self._chunk += len(relation).to_bytes(4) + relation
        self._chunk += len(message).to_bytes(4) + message
        self._rows += 1
        self.counts[message[:5]] += 1
        if message[0] != pgoutput.INSERT and not pgoutput.has_before(message):
            self.partial.add(int.from_bytes(oid))
        if len(self._chunk) >= CHUNK_BYTES:
            self._file = self._file or tempfile.TemporaryFile(prefix="interlock-")  # noqa: SIM115
            self._file.write(self._chunk)
            self._filed.append((self._rows, len(self._chunk)))
            self._chunk, self._rows, self._described = bytearray(), 0, {}

    @property
    def is_large(self) -> bool:
        return self._file is not None

    def chunks(self) -> Iterator[tuple[int, bytes | bytearray]]:
        """Each with its number of changes."""
        if self._file:
            self._file.seek(0)
            for rows, size in self._filed:
                yield rows, self._file.read(size)
        if self._rows:
            yield self._rows, self._chunk

    def close(self) -> None:
        if self._file:
            self._file.close()
