"""The whole record as JSON Lines, in the order in which record.verify reads it."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any

import orjson
from sqlalchemy import Connection, Row, func, select, text

from pginterlock.record import images
from pginterlock.record.checkpoint import HEAD, PRUNED
from pginterlock.record.record import Record
from pginterlock.record.verify import FORMAT
from pginterlock.store import record_tables
from pginterlock.store.record_entries import chain_ids
from pginterlock.store.record_tables import checkpoints, entries

PAGE = 200


def _lines(documents: Iterable[dict[str, Any]]) -> bytes:
    # SQLite lets a column hold any type. Whatever was put there must reach the verifier.
    return b"".join(orjson.dumps(each, default=repr, option=orjson.OPT_APPEND_NEWLINE) for each in documents)


def _line(kind: str, row: Row[Any]) -> dict[str, Any]:
    return {"type": kind, **{str(name): value for name, value in row._mapping.items()}}


def _one_snapshot(connection: Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))


def _end_of(connection: Connection, chain: str) -> tuple[dict[str, Any] | None, Any]:
    """The newest checkpoint, which its process may replace within the second, and the newest entry."""
    _one_snapshot(connection)
    newest = select(checkpoints).where(checkpoints.c.chain == chain).order_by(checkpoints.c.seq.desc()).limit(1)
    head = connection.execute(newest).first()
    last = connection.scalar(select(func.max(entries.c.seq)).where(entries.c.chain == chain))
    return _line("checkpoint", head) if head else None, last


def _page(connection: Connection, chain: str, after: Any, last: Any, with_images: bool) -> tuple[bytes, Any]:
    _one_snapshot(connection)
    wanted = select(entries).where(entries.c.chain == chain, entries.c.seq <= last).order_by(entries.c.seq).limit(PAGE)
    signed = select(checkpoints).where(checkpoints.c.chain == chain)
    if after is not None:
        wanted, signed = wanted.where(entries.c.seq > after), signed.where(checkpoints.c.seq > after)
    rows = connection.execute(wanted).all()
    if not rows:
        return _lines(
            _line("checkpoint", row) for row in connection.execute(signed.where(checkpoints.c.kind == PRUNED))
        ), None
    marks = connection.execute(signed.where(checkpoints.c.seq <= rows[-1].seq).order_by(checkpoints.c.seq)).all()
    digests = _digests(connection, [row.id for row in rows if row.kind == "images"]) if with_images else None
    documents = [_line("checkpoint", mark) for mark in marks if mark.kind == PRUNED]
    marks = [mark for mark in reversed(marks) if mark.kind != PRUNED]
    for row in rows:
        documents.append(_line("entry", row))
        if digests is not None and row.kind == "images":
            documents[-1]["digests"] = digests[row.id]
        while marks and marks[-1].seq == row.seq:
            documents.append(_line("checkpoint", marks.pop()))
    return _lines(documents), rows[-1].seq


def _digests(connection: Connection, ids: list[str]) -> dict[str, dict[str, str]]:
    table, found = record_tables.images, defaultdict[str, dict[str, str]](dict)
    query = select(table.c.id, table.c.number, table.c.data).where(table.c.id.in_(ids))
    for id, number, data in connection.execute(query.execution_options(yield_per=20)):
        found[id][str(number)] = images.digest(data) if isinstance(data, bytes) else ""
    return found


async def export(record: Record, with_images: bool = False) -> AsyncIterator[bytes]:
    """`with_images` adds the digests of the stored row images to the entries that vouch for them."""
    trusted = record.trusted_keys and sorted(record.trusted_keys)
    yield _lines([{"type": "header", "format": FORMAT, "v": 1, "keys": trusted}])
    for chain in await record.store.read(chain_ids):
        head, last = await record.store.read(partial(_end_of, chain=chain))
        after = None
        while last is not None:
            page = partial(_page, chain=chain, after=after, last=last, with_images=with_images)
            lines, after = await record.store.read(page, timeout=600)
            yield lines
            if after is None:
                break
        if head and (head["kind"] == HEAD or last is None):
            yield _lines([head])
    yield _lines([{"type": "end"}])


async def heads(record: Record) -> bytes:
    """Each chain's newest checkpoint. Kept elsewhere, they show later that nothing was cut off."""
    found = [await record.store.read(partial(_end_of, chain=chain)) for chain in await record.store.read(chain_ids)]
    return _lines(head for head, _ in found if head)
