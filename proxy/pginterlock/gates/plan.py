"""A Plan is all that follows from a statement's shape, worked out once. The cache here finds it again from text."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from pginterlock.bounded import Bounded
from pginterlock.gates.decision import Decision
from pginterlock.gates.needs import Needs
from pginterlock.holds.retry_store import Filter
from pginterlock.policy.subject import Subject
from pginterlock.radius.measure import Key, Leaf
from pginterlock.radius.proof import Access
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import Control, Facts, Statement
from pginterlock.sql.shape import DIGIT_MASK, mask_decides, text_key

if TYPE_CHECKING:
    from pginterlock.gates.caches import Scope

KEY_SIZE = 8192  # longer text is not remembered
ENTRIES = 4096  # in each cache
NEVER = -1  # the generation of a plan that must not be used again

_MASK_SIZE = 1024
_QUOTE = ord("'")


ONLY_ADDS = frozenset({"none"})  # as `Plan.judged`


class Tag(NamedTuple):
    oid: int
    table: str  # as Measure names it
    operation: str


@dataclass(frozen=True, eq=False, slots=True)
class Plan:
    facts: Facts  # with ALTER resolved against the catalog
    catalog: Catalog
    scope: "Scope | None"  # in which its names were looked up; None if they were not
    subject: Subject  # what the rules are shown
    decision: Decision  # Text's
    needs: Needs
    control: Control | None  # it begins, ends or divides this session's transaction
    generation: int  # it is out of date once `Caches.generation` has moved on

    plain: bool  # an allowed read that needs nothing but forwarding
    fits_any_literals: bool  # it is also the plan of each text that differs only in its literals
    writes: bool  # it needs a transaction, or is maintenance
    opaque: bool  # a DO block, a procedure or a volatile function may do anything, to settings too
    runs_code: bool  # opaque, or fires triggers
    # For DDL that does only what it says: the harms that Text has judged, which Measure then leaves alone.
    judged: frozenset[str] | None
    predictable: bool  # it may drop, empty, rewrite, rename or attach something, and Estimate can say what
    tag: Tag | None  # what its command tag counts, if that is the rows of one permanent table
    hidden: frozenset[str] | None  # the sensitive columns within its reach; None: all of them
    near_secrets: bool  # `hidden` is not empty
    targets: tuple[str | None, ...]  # for each Write, its table as Measure names it; None if temporary or unknown
    reports: Key | None  # the table and operation under which the record adds up its command tag
    filters: tuple[Filter, ...]  # for the retry guard: one for each table written, as yet with no rows or text
    wants_cost: bool  # some rule may turn on the planner's cost

    # For a forecast.
    reports_changes: bool  # as far as Text can tell, it changes no row that its command tag leaves out
    leaf: Leaf | None  # where it changes those, if it writes
    most_rows: int | None  # if a unique key or a VALUES list bounds them
    accesses: frozenset[Access] | None  # None: there can be no proof that it changes nothing else

    may_wait: bool  # its answer needs no mask and changes nothing in the session, so it can wait in the Outbox

    # The optional steps of `GuardedSession.execute`. A small keyed write has none.
    estimated: bool  # Estimate has something to find out
    watched: bool  # Measure must look at the catalogs around it
    changes_session: bool  # it may change settings, prepared statements or what names mean

    @property
    def upserts(self) -> bool:
        return is_upsert(self.facts)

    @property
    def may_widen(self) -> bool:
        """To the retry guard, one row is never wider than what came before."""
        return self.most_rows != 1 or len(self.filters) > 1

    @property
    def custom_settings(self) -> list[str]:
        """Those with a dot in their name that it may change, by itself or in a stored function."""
        every = (self.facts, *(body.facts for bodies in self.catalog.bodies.values() for body in bodies))
        return [each.name for facts in every for each in facts.settings if each.name and "." in each.name]

    @property
    def tables(self) -> tuple[int, ...]:
        """The OIDs of the relations that it names."""
        return tuple([relation.oid for relation in self.catalog.named.values()])


def is_upsert(facts: Facts) -> bool:
    return facts.kind == "insert" and len(facts.writes) == 2 and facts.writes[0].table == facts.writes[1].table


def bare(text: str) -> str:
    return text.strip().removesuffix(";").rstrip()


class PlanCache:
    """The plans of one scope. `recall` needs no parse, so it is tried first; `find` takes a parsed statement."""

    def __init__(self) -> None:
        self._by_facts: Bounded[Hashable, Plan] = Bounded(ENTRIES)
        # By raw text, and by a zero byte and the text without its literals. Several plans: a Query of plain reads.
        self._by_text: Bounded[bytes, tuple[Plan, ...]] = Bounded(ENTRIES)
        # The same by text with every digit made a 1, which is quicker. Empty where that hides too much.
        self._by_mask: Bounded[bytes, tuple[Plan, ...]] = Bounded(ENTRIES)
        self._latest: tuple[bytes, bytes | None] = (b"", None)  # a text, and its key

    def find(self, statement: Statement) -> Plan | None:
        return self._by_facts.get(statement.facts) or self._by_facts.get(statement.text)

    def add(self, statement: Statement, plan: Plan) -> None:
        # Near a sensitive column, the verdict turns on details of the text that the facts leave out.
        self._by_facts.put(statement.text if plan.near_secrets else statement.facts, plan)

    def remember(self, raw: bytes, plans: tuple[Plan, ...]) -> None:
        """For plans that fit any literals."""
        self._by_text.put(raw, plans)
        if key := text_key(raw):
            self._by_text.put(b"\0" + key, plans)

    def recall(self, raw: bytes) -> tuple[Plan, ...]:
        """The plan of each statement in this text, or nothing if it must be parsed."""
        if len(raw) > KEY_SIZE:
            return ()
        mask = raw.translate(DIGIT_MASK)
        masked = self._by_mask.get(mask)
        if masked:
            return masked
        if 0 in raw or not self._by_text:
            return ()
        if raw != self._latest[0]:  # a write's is asked for twice
            self._latest = raw, None if raw in self._by_text else text_key(raw)
        plans = self._by_text.get(raw) or ((key := self._latest[1]) and self._by_text.get(b"\0" + key)) or ()
        # Strings and comments vary in more than their digits, and would only crowd the rest out.
        if plans and masked is None and len(raw) <= _MASK_SIZE and _QUOTE not in raw and b"/*" not in raw:
            self._by_mask.put(mask, plans if mask_decides(raw) else ())
        return plans

    def clear(self) -> None:
        for cache in (self._by_facts, self._by_text, self._by_mask):
            cache.clear()
