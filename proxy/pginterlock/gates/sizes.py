"""`share` and `table_rows`: the sizes of the tables that are changed, where a rule needs them."""

from collections.abc import Callable, Iterable, Mapping

from pginterlock.gates.services import Rulebook
from pginterlock.policy.fields import UNKNOWN_ROWS
from pginterlock.policy.patterns import split_name
from pginterlock.policy.subject import Change, share_of
from pginterlock.radius.backend import Queries
from pginterlock.radius.prober import Prober
from pginterlock.radius.share import Size, size_of
from pginterlock.radius.totals import by_reported_name

Sizes = Mapping[str, Size | None]  # by table. None: it cannot be told.


def may_want(rulebook: Rulebook, who: tuple[str, str], change: Change, *, measured: bool = False) -> bool:
    """A migration tool may rewrite all of its own table."""
    policy = rulebook.policy
    return policy.wants_size(*who, change, measured=measured) and not policy.is_bookkeeping(split_name(change.table))


def wanted(
    rulebook: Rulebook, who: tuple[str, str], changes: Iterable[Change], *, measured: bool = False
) -> dict[str, int]:
    """The tables whose size could change the verdict, each with the most rows that are changed in it."""
    tables: dict[str, int] = {}
    for change in changes:
        if change.rows and may_want(rulebook, who, change, measured=measured):
            tables[change.table] = max(change.rows, tables.get(change.table, 0))
    return tables


def lacking(tables: Mapping[str, int], known: Sizes) -> dict[str, int]:
    return {
        table: rows
        for table, rows in tables.items()
        if table not in known or ((size := known[table]) and not size.serves(rows))
    }


async def count(
    rulebook: Rulebook, queries: Queries, tables: Mapping[str, int], inserted: Callable[[str], int] = lambda _: 0
) -> Sizes:
    prober = Prober(queries, rulebook.settings.probe_timeout)
    sizes: dict[str, Size | None] = dict.fromkeys(tables)
    for table, relation in (await by_reported_name(queries, tables)).items():
        sizes[table] = await size_of(prober, relation, tables[table], inserted(table))
    return sizes


def before_running(change: Change, sizes: Sizes) -> Change:
    """For a change that is yet to be made. Rows that its transaction has written are not counted as the table's."""
    if change.table not in sizes or change.rows is None:
        return change
    if (size := sizes[change.table]) is None:
        return change  # Measure will try again
    return change._replace(table_rows=size.rows - size.written, share=share_of(change.rows, size.rows))


def after_running(change: Change, sizes: Sizes, inserted: int, deleted: int) -> Change:
    """For a change that has been made. `inserted` and `deleted` are all that its transaction did so in the table."""
    if change.rows is None or (change.table in sizes and sizes[change.table] is None):
        return change._replace(table_rows=UNKNOWN_ROWS, share=1.0)
    if (size := sizes.get(change.table)) is None:
        return change
    untouched = size.rows - size.written
    before = size.rows - inserted + deleted
    if before < untouched:  # the counters include inserts that were undone
        before = untouched + change.rows * (change.operation != "insert")
    # A row may have been updated many times, or have been inserted by the same transaction.
    exact = size.seen is None and change.operation != "insert" and (size.written or change.operation == "delete")
    rows = min(change.rows, before - untouched) if exact else change.rows
    return change._replace(table_rows=before, share=share_of(rows, before))
