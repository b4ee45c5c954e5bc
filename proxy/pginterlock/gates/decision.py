"""What a gate found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pginterlock.gates.refusal import Refusal
from pginterlock.holds.retry_store import Filter
from pginterlock.policy.verdict import Verdict
from pginterlock.radius.backend import BackendError
from pginterlock.radius.evidence import RowCount


@dataclass(frozen=True, slots=True)
class Decision:
    """A gate only returns one. `Mode` acts on it."""

    verdict: Verdict  # with the earlier gates' matches for the same statement
    counts: Sequence[RowCount] = ()
    error: Refusal | BackendError | None = None  # why it cannot go on, whatever the rules or an approver say
    cost: float | None = None  # the planner's
    # For each table where the retry guard is armed and the statement drops an equality column: the last filter there.
    loosened: Mapping[str, Filter] = field(default_factory=dict)
