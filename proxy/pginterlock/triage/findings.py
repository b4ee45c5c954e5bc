"""What a step hands back: findings that keep what was measured apart from what is inferred."""

from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Severity = Literal["ok", "info", "warning", "critical"]


@dataclass(frozen=True, slots=True)
class Measured:
    query: str  # the SQL that was run, or the file that was read
    value: Any


@dataclass(frozen=True, slots=True)
class Finding:
    id: str
    severity: Severity
    measured: list[Measured]
    inferred: str
    remedy: Json | None = None  # a proposal for a person; triage runs none


@dataclass(slots=True)
class Outcome:
    fields: Json = field(default_factory=dict)  # the step's own keys in the report
    findings: list[Finding] = field(default_factory=list)
    limitations: list[str] = field(default_factory=list)


class StepError(Exception):
    """The step could not get its evidence. The message holds no password."""

    status = "failed"

    def __init__(self, reason: str, outcome: Outcome | None = None) -> None:
        super().__init__(reason.encode(errors="replace").decode())
        self.outcome = outcome or Outcome()


class Blocked(StepError):
    status = "blocked"


class BadInput(StepError):
    status = "bad_input"
