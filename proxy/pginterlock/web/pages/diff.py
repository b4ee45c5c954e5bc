"""Lays out a transaction's changed rows as tables."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from pginterlock.record.history import RowChange


def tables(rows: Sequence[RowChange]) -> Iterator[tuple[list[RowChange], list[int]]]:
    """Each run of rows that share their table and columns, with the order in which to show the columns.

    The key comes first and then the columns that changed, so that a wide table does not push them out of sight.
    """
    for (_, columns), group in groupby(rows, lambda row: (row.table, row.columns)):
        run = list(group)
        changed = {name for row in run for name in row.changed}
        ranks = [0 if name in run[0].key else 1 if name in changed else 2 for name in columns]
        yield run, sorted(range(len(columns)), key=ranks.__getitem__)
