"""Measures what a transaction does to the schema, whatever runs it: DDL, CASCADE, a DO block, a function or a trigger.

Before statements that may do any, a query over the catalogs is bound to a portal and left there. Fetched afterwards, it
still has its old snapshot, and gives the rows that have since been replaced or deleted. The new rows are those with
this transaction's xids. The time from binding to fetching is a stretch. Most transactions have none, or one that lasts
until COMMIT. DDL that is more than an addition gets one to itself, so that its approval covers nothing else.

The backend's counters say how many rows each catalog has gained and lost. If the rows that were found do not add up to
that, the effect is unknown. That happens when code ran with no portal bound, or closed it, or changed an object that
is newer than its snapshot.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pginterlock.radius.backend import PortalQueries, Queries, Row
from pginterlock.radius.document import ask_document, ask_once, read_document
from pginterlock.radius.effects.catalogs import (
    ATTRIBUTE,
    CLASS,
    DEFAULT,
    DEPEND,
    INDEX,
    KINDS,
    UNREAD,
    Address,
    CatalogRow,
    Counters,
)
from pginterlock.radius.effects.difference import Difference, Found
from pginterlock.radius.effects.elsewhere import with_elsewhere
from pginterlock.radius.effects.names import address, referenced
from pginterlock.radius.effects.queries import AROUND, NEW_TABLES, STATE, after_sql, before_sql
from pginterlock.radius.effects.sizes import emptied, with_rows
from pginterlock.radius.effects.summary import Named, is_loss, operation
from pginterlock.radius.emptiness import are_empty
from pginterlock.radius.prober import Prober
from pginterlock.radius.quoting import array
from pginterlock.schema_effect import SchemaEffect
from pginterlock.sql.off_loop import off_loop

_NONE = (0, 0, 0)
_UNKNOWN = "something was changed or dropped here, and the catalog no longer shows what it was"
_UNREAD = "it was rewritten, and its rows cannot be read to tell whether code has also emptied it"
_EMPTIED = "it was rewritten, and none of the rows that it had is left"


async def new_tables(backend: Queries) -> frozenset[int]:
    """The tables that the open transaction made."""
    return frozenset(int(oid or 0) for (oid,) in await backend.ask(NEW_TABLES))


class Entry(NamedTuple):
    effect: SchemaEffect
    settled: bool  # a ticket or a grant named it, or Text has judged all that there is to it
    oid: int  # of its relation, or 0
    depth: int  # the savepoints that were open when its stretch began
    identity: str | None = None  # see Found


class Expected(NamedTuple):
    """What is known of a statement that has a stretch to itself."""

    effects: Sequence[SchemaEffect] = ()  # predicted, with the rows and values that could still be counted then
    retyped: frozenset[str] | None = None  # see Difference
    may_empty: bool = False  # it could TRUNCATE a table that nobody was told of
    approved: Sequence[SchemaEffect] = ()


NOTHING_EXPECTED = Expected()


class SchemaWatch:
    """One transaction's. `depth` is the number of its open savepoints."""

    entries: tuple[Entry, ...] = ()
    changed = False  # some catalog has been written
    # The harms that Text has judged, if the present stretch is of DDL that does only what it says. Otherwise None.
    judged: frozenset[str] | None = None

    _bound: str | None = None  # when the portal was
    _binding: Callable[[], list[Row] | None] | None = None  # in place of that, until its answer has been read
    _depth = 0  # when the present stretch began
    _code_ran = _may_have_emptied = False
    _counters: Counters = {}  # noqa: RUF012 (it is replaced, never changed)
    _seen: frozenset[str] = frozenset()
    _made: frozenset[Address] = frozenset()
    _approved: tuple[SchemaEffect, ...] = ()

    def __init__(self, is_recent: Callable[[int], bool]) -> None:
        """`is_recent` tells the relations that the agent made lately, in other transactions."""
        self._is_recent = is_recent

    @property
    def relations_made(self) -> list[int]:
        """With the defaults that it gave to columns which had none."""
        return [oid for catalog, oid, _ in self._made if catalog in (CLASS, DEFAULT)]

    @property
    def watching(self) -> bool:
        return self._bound is not None or self._binding is not None

    def made(self, relation: int) -> bool:
        """Whether a stretch that has ended made it."""
        return (CLASS, relation, 0) in self._made

    async def before_statement(
        self,
        queries: PortalQueries,
        timeout: float,
        depth: int,
        judged: frozenset[str] | None,
        *,
        may_empty: bool,
        apart: bool,
        first: bool,
    ) -> None:
        """`apart`: the statement has a stretch to itself, which `end_stretch` must end.

        `first`: it is the transaction's first, so there is nothing to measure before it, and no savepoint to return to.
        """
        if first and judged is None and not apart:
            self._binding = queries.ask_about_portal_later(STATE, bind=before_sql(False))
        elif apart or not self.watching or judged != self.judged:
            await self.end_stretch(queries, timeout, depth, again=True, judged=judged)
        self._code_ran |= judged is None
        self._may_have_emptied |= may_empty

    async def end_stretch(
        self,
        queries: PortalQueries,
        timeout: float,
        depth: int,
        *,
        again: bool | None = None,
        judged: frozenset[str] | None = None,
        expected: Expected = NOTHING_EXPECTED,
    ) -> None:
        """`again`: begin another. By default one begins if code has run, since a trigger or a cursor may run more."""
        again = self._code_ran if again is None else again
        before: list[CatalogRow] | None = None
        self._approved += tuple(expected.approved)
        if not self.watching:
            counters, bound = await _state(queries, bind=again, judged=judged)
        else:
            counters, bound = await _state(queries)
            if counters != self._counters and bound and bound == self._own_portal():
                fetched = await queries.fetch_portal()
                before = read_document(fetched) if fetched else None
            if again:
                _, bound = await _state(queries, bind=True, judged=judged)
            else:
                await queries.close_portal()
        if counters != self._counters:
            prober = Prober(queries, timeout)
            found = await self._measure(prober, counters, before, expected)
            found = await self._without_own(prober, found)
            found = await with_rows(prober, await with_elsewhere(queries, _as_foreseen(found, expected.effects)))
            self._keep(found, Named(expected.approved))
            self.changed = True
        self._counters, self._bound, self._depth = counters, bound if again else None, depth
        self.judged, self._binding = judged, None

    def _own_portal(self) -> str | None:
        """When the stretch's portal was bound. None if code ran before that, at some Parse or Bind, and did DDL."""
        if self._binding is None:
            return self._bound
        rows = self._binding()
        counters, bound = _read_state(rows) if rows else (None, None)
        return bound if counters == self._counters else None

    async def at_commit(self, queries: PortalQueries, timeout: float) -> None:
        """A table that was rewritten is emptied in place, which leaves no trace in the catalog. So look at its rows."""
        await self.end_stretch(queries, timeout, 0, again=False)
        self.entries = _without_remade(self.entries)
        prober, approved = Prober(queries, timeout), Named(self._approved)
        for effect, _, oid, *_ in self.entries:
            was_empty = effect.rows == 0 and (effect.basis == "counted" or not self._may_have_emptied)
            if (effect.action, effect.object) != ("rewrite", "table") or was_empty:
                continue
            if (gone := await emptied(prober, oid, trust_deletes=not self._may_have_emptied)) or (
                gone is None and self._may_have_emptied
            ):
                truncate = replace(effect, action="truncate", harm="loses_data", note=_EMPTIED if gone else _UNREAD)
                self.entries += (Entry(truncate, truncate in approved, oid, 0),)

    async def before_savepoint(self, queries: PortalQueries, timeout: float, depth: int) -> None:
        """So that ROLLBACK TO takes back whole stretches."""
        if self.watching and (await _state(queries))[0] != self._counters:
            await self.end_stretch(queries, timeout, depth)

    def released(self, depth: int) -> None:
        self._depth = min(self._depth, depth)
        if self.entries:
            self.entries = tuple(entry._replace(depth=min(entry.depth, depth)) for entry in self.entries)

    async def rolled_back_to(self, queries: PortalQueries, depth: int) -> None:
        """The innermost of `depth` savepoints. Postgres has dropped a portal that was bound after it."""
        self.entries = tuple(entry for entry in self.entries if entry.depth < depth)
        if self._depth >= depth:
            # What was undone stays in the counters. All that came before the savepoint was measured when it was bound.
            self._counters, bound = await _state(queries, bind=self._code_ran)
            self._bound, self._depth = bound if self._code_ran else None, depth
            self.judged = None

    async def _measure(
        self, prober: Prober, counters: Counters, before: list[CatalogRow] | None, expected: Expected
    ) -> list[Found]:
        moved = {
            catalog: tuple(now - then for now, then in zip(counts, self._counters.get(catalog, _NONE), strict=True))
            for catalog, counts in counters.items()
            if counts != self._counters.get(catalog)
        }
        written = tuple(c for c, (inserted, updated, _) in moved.items() if c in KINDS and inserted + updated)
        lost = tuple(c for c, (_, updated, deleted) in moved.items() if c in KINDS and updated + deleted)
        sql = after_sql(written, lost, _locks_what_it_changes(self.judged))
        answer = await ask_once(prober.backend, sql, array(self._seen))
        after, kept = answer["rows"], set(answer["kept"])
        self._seen |= {row["version"] for row in after if row["catalog"] != DEPEND}
        ended = [row for row in before or () if row["catalog"] in (*lost, DEPEND) and row["version"] not in kept]
        relations, schemas = referenced([*ended, *after])
        xids = {row["xmax"] for row in ended if row["catalog"] != DEPEND}
        around = await ask_document(prober.backend, AROUND, array(relations), array(schemas), array(xids))
        # Someone else's DDL ends rows too. It counts only as the earlier state of a row that this transaction wrote.
        rewritten, mine = {address(row) for row in after if row["catalog"] != DEPEND}, set(around["mine"])
        ended = [row for row in ended if row["catalog"] == DEPEND or row["xmax"] in mine or address(row) in rewritten]

        difference = Difference(
            ended,
            after,
            around["rows"],
            self._made,
            set(answer["locked"]),
            expected.retyped,
            plain=self.judged is not None,
        )
        found = await off_loop(100 * (len(ended) + len(after)), difference.found)
        unexplained = _unexplained(moved, None if before is None else ended, after, kept)
        if unexplained or difference.doubtful:
            word = KINDS[unexplained[0]].object if unexplained else ""
            found = [
                *(each for each in found if each.effect.harm != "none"),
                _nameless(word or "table", "unknown", _UNKNOWN),
            ]
        else:
            self._made |= difference.made({e.identity for e in self.entries if e.effect.action == "drop"})
        return [*found, *_unread(moved.items())]

    async def _without_own(self, prober: Prober, found: list[Found]) -> list[Found]:
        """Without what was done to a relation that the agent made lately and that is empty. It is still locked.
        Nor the dropping of a default that the agent made lately.

        Code may itself have emptied one that has a new file. A sequence is judged by itself, and not by its table.
        """

        def own_oid(each: Found) -> int:
            row = each.row if each.row.get("relkind") == "S" else each.home
            return int(row["oid"]) if row else 0

        def may_have_emptied(effect: SchemaEffect) -> bool:
            return _restarts(effect) or (effect.action in ("rewrite", "truncate") and self._may_have_emptied)

        suspect = {own_oid(each) for each in found if self.judged is None and may_have_emptied(each.effect)}

        def relation(each: Found) -> int | None:
            effect, oid = each.effect, own_oid(each)
            guards = effect.object in ("trigger", "policy") or (effect.detail or "").endswith("row_security")
            its_rows = effect.harm in ("loses_data", "rewrites", "renames", "weakens") and effect.action != "truncate"
            recent = all(map(self._is_recent, (oid, *each.sequences))) and not each.replaces_granted_view
            return oid if (guards or its_rows) and recent and not (effect.children or oid in suspect) else None

        empty = {oid for oid in set(map(relation, found)) if oid and await are_empty(prober, [oid])}
        kept = (
            each for each in found if not (each.effect.detail == "drop_default" and self._is_recent(each.row["oid"]))
        )
        return [each for each in kept if relation(each) not in empty]

    def _keep(self, found: Iterable[Found], approved: Named) -> None:
        entries = []
        dropped = {entry.identity for entry in self.entries if not entry.settled} - {None}
        for effect, _, home, identity, _ in found:
            # Text takes all of a new table for the transaction's own, and it may have been given an older sequence.
            unseen = is_loss(effect) or bool(_restarts(effect) and home and self.made(home["oid"]))
            settled = effect in approved or (effect.harm in (self.judged or ()) and not unseen)
            if not settled or effect.harm != "none" or operation(effect) or identity in dropped:
                entries.append(Entry(effect, settled, home["oid"] if home else 0, self._depth, identity))
        self.entries += tuple(entries)


def _restarts(effect: SchemaEffect) -> bool:
    return (effect.action, effect.object, effect.harm) == ("alter", "sequence", "weakens")


def _locks_what_it_changes(judged: frozenset[str] | None) -> bool:
    return judged is not None and "privileges" not in judged


async def _state(
    queries: PortalQueries, *, bind: bool = False, judged: frozenset[str] | None = None
) -> tuple[Counters, str | None]:
    """With `bind` it begins a stretch, for statements of which Text has `judged` this."""
    before = before_sql(_locks_what_it_changes(judged)) if bind else None
    return _read_state(await queries.ask_about_portal(STATE, bind=before))


def _read_state(rows: list[Row]) -> tuple[Counters, str | None]:
    state = read_document(rows)
    return {oid: (i, u, d) for oid, i, u, d in state["counters"] if i or u or d}, state["bound"]


def _unexplained(
    moved: Mapping[int, tuple[int, ...]], ended: list[CatalogRow] | None, after: list[CatalogRow], kept: set[str]
) -> list[int]:
    """The catalogs that have lost rows which were not found. `ended` is None if there was no portal to find them in."""
    described = {catalog: counts for catalog, counts in moved.items() if catalog in KINDS and catalog != INDEX}
    if ended is None:
        # Making a table updates its own rows. `Difference.doubtful` tells those from an older table's.
        return [
            c for c, (_, updated, deleted) in described.items() if deleted or (updated and c not in (CLASS, ATTRIBUTE))
        ]
    gained = Counter(row["catalog"] for row in after)
    gained.subtract(row["catalog"] for row in ended)
    # The counters include deletes that were undone, whose rows are still there.
    undone = Counter(int(version.partition("(")[0]) for version in kept)
    return [
        c for c, (inserted, _, deleted) in described.items() if gained[c] > inserted - deleted + min(undone[c], deleted)
    ]


def _without_remade(entries: Sequence[Entry]) -> tuple[Entry, ...]:
    """An object that one stretch dropped and a later one made again, as it was, is no effect."""
    kept: dict[int, Entry] = {}
    dropped: dict[str | None, int] = {}
    for index, entry in enumerate(entries):
        if entry.effect.action == "create" and entry.identity in dropped:
            del kept[dropped.pop(entry.identity)]
            continue
        kept[index] = entry
        if entry.identity and entry.effect.action == "drop" and not entry.settled:
            dropped[entry.identity] = index
    return tuple(kept.values())


def _as_foreseen(found: list[Found], foreseen: Sequence[SchemaEffect]) -> list[Found]:
    """Rows and values that are gone now could still be counted before the statement ran."""
    known = {effect.key: effect for effect in foreseen if effect.rows is not None or effect.detail == "alter_type"}

    def better(effect: SchemaEffect) -> SchemaEffect:
        return effect if (effect.detail, effect.harm) == ("alter_type", "none") else known.get(effect.key, effect)

    return [each._replace(effect=better(each.effect)).reaching(each.effect.elsewhere) for each in found]


def _nameless(word: str, harm: str, note: str | None = None) -> Found:
    effect = SchemaEffect("alter", word, f"(a {word.replace('_', ' ')})", harm, note=note)
    return Found(effect, {"catalog": CLASS}, None)


def _unread(moved: Iterable[tuple[int, tuple[int, ...]]]) -> Iterator[Found]:
    changes = {
        (UNREAD[catalog][0], harm)
        for catalog, counts in moved
        if catalog in UNREAD
        for harm, rows in zip(UNREAD[catalog][1:], counts, strict=True)
        if rows and harm != "none"
    }
    return (_nameless(*change) for change in sorted(changes))
