"""The client's prepared statements and portals. A name is recorded only once the backend has accepted it."""

import math
import time
from collections.abc import Callable

from pginterlock.connection.replies import ReplyRelay, Values
from pginterlock.gates import refusal
from pginterlock.gates.plan import KEY_SIZE, Plan, PlanCache
from pginterlock.gates.settings import Limits
from pginterlock.radius.backend import Bound
from pginterlock.radius.catalog import FIRST_USER_OID
from pginterlock.sql.facts import Statement


class Prepared:
    """From a Parse, or from SQL's PREPARE, which is then `prepare_text`. Its plan may be remembered by `raw`."""

    # The backend keeps a plan's tables when a new one comes to stand in front of one. These say what it has planned.
    plan: Plan | None = None
    cache: PlanCache | None = None  # the text gate's at the time
    statement: Statement | None = None  # None until something needs it parsed
    _inferred_at = 0.0  # when Postgres chose its parameters' types, unless it has since said what they are

    def __init__(
        self, text: str, types: tuple[int, ...] = (), prepare_text: str | None = None, raw: bytes = b""
    ) -> None:
        self.text = text
        self.raw = raw if len(raw) <= KEY_SIZE else b""
        self.types = types
        self.prepare_text = prepare_text
        self.size = len(raw or text)
        if b"$" in raw or "$" in text:
            self._inferred_at = math.inf

    def parsed_as(self, statement: Statement) -> None:
        self.statement, self.text = statement, statement.text

    def planned(self, plan: Plan, cache: PlanCache) -> None:
        self.plan, self.cache = plan, cache

    def current_plan(self, cache: PlanCache, generation: int) -> Plan | None:
        """The plan, if nothing has happened that could change it. What an EXECUTE runs can always change."""
        plan = self.plan
        return (
            plan if plan and plan.generation == generation and self.cache is cache and not plan.facts.prepared else None
        )

    def accepted(self, names: dict[bytes, "Prepared"], name: bytes) -> None:
        """Postgres lists the types of a named statement, so a later proof can check them."""
        names[name] = self
        if name and self._inferred_at:
            self._inferred_at = time.monotonic()

    def described(self, types: tuple[int, ...]) -> None:
        if types:
            self.types, self._inferred_at = types, 0.0

    def needs_proof_since(self, just_parsed: bool = False) -> float:
        """See `Transaction.sends`. `just_parsed`: in the same batch, and so with the tables that will be checked."""
        if self.types and max(self.types) >= FIRST_USER_OID:
            return math.inf
        return 0.0 if just_parsed else self._inferred_at


class Portal:
    """A statement with its values. `plan` and `text` are as they were when it was bound."""

    started = False  # it has passed the gates; further Executes only fetch more rows
    finished = False
    rows_relayed = 0  # under a limit
    rewrite: Callable[[Values], Values] | None = None

    def __init__(
        self, prepared: Prepared, plan: Plan, text: str, bound: Bound, result_formats: tuple[int, ...]
    ) -> None:
        self.result_formats = result_formats
        self.prepared = prepared
        self.plan = plan
        self.text = text
        self.bound = bound

    def executed(self, relay: ReplyRelay) -> None:
        self.started, self.finished, self.rewrite = True, relay.tag is not None, relay.rewrite
        self.rows_relayed += relay.rows_relayed
        if relay.types:
            self.prepared.described(relay.types)

    @property
    def size(self) -> int:
        return sum(len(value) for value in self.bound.values if value) + self.prepared.size

    @property
    def guarded(self) -> bool:
        """Whether FETCH, which reaches any portal, would get from it what Execute would not."""
        unjudged = not self.started and not self.plan.plain and not self.plan.facts.control
        return not self.finished and (unjudged or bool(self.plan.subject.masks))


def check_room(names: dict[bytes, Prepared] | dict[bytes, Portal], what: str, size: int, limits: Limits) -> None:
    advice = "Close those that you no longer need."
    if len(names) >= limits.prepared_statements:
        raise refusal.over_limit(f"this connection has {len(names):,} {what}", "limits.prepared_statements", advice)
    # Small ones are bounded well enough by their number.
    if size > KEY_SIZE and size + sum(one.size for one in names.values()) > limits.statement_bytes:
        raise refusal.over_limit(f"this connection's {what} are too large in all", "limits.statement_bytes", advice)
