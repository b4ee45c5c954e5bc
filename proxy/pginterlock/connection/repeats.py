"""Finds the rows of an `executemany` in the inbox: the same messages again and again, with other values in the Bind."""

from collections import deque
from collections.abc import Sequence
from itertools import islice

from pginterlock.radius.backend import Bound
from pginterlock.wire import kinds, peek
from pginterlock.wire.framing import HEADER
from pginterlock.wire.frontend import bind_fields

MOST_REPEATS = 1000


def take_repeats(inbox: deque[bytes], first: Sequence[bytes]) -> tuple[bytes, list[bytes]]:
    """Take the rows that repeat the messages of `first`. Returns their bytes, and each one's Bind.

    The last is left in the inbox, since the statement that ends a batch is answered only after its COMMIT.
    """
    width = len(first)
    if len(inbox) < 2 * width or inbox[2 * width - 1] != first[-1]:
        return b"", []
    ahead = list(islice(inbox, width * (MOST_REPEATS + 1)))
    rows, binds = len(ahead) // width, []
    for place, model in enumerate(first):
        column = ahead[place : rows * width : width]
        if model[0] == kinds.BIND:
            binds, rows = column, peek.binding_alike(model, column)
        else:
            rows = next((row for row, message in enumerate(column) if message != model), rows)
    rows = max(rows - 1, 0)
    return b"".join([inbox.popleft() for _ in range(rows * width)]), binds[:rows]


def values_of(types: tuple[int, ...], bind: bytes) -> Bound:
    return Bound.of(types, *bind_fields(bind[HEADER.size :])[2:4])
