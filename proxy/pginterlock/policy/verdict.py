"""What the rules decide."""

from dataclasses import dataclass
from enum import StrEnum


class Action(StrEnum):
    """In rising order of strictness."""

    ALLOW = "allow"
    WARN = "warn"
    HOLD = "hold"
    DENY = "deny"


_STRICTNESS = {action: rank for rank, action in enumerate(Action)}


@dataclass(frozen=True, slots=True)
class Match:
    rule: str
    action: Action
    message: str
    group: str | None = None  # only its members may approve
    approvers: int = 1  # how many different people must approve


@dataclass(frozen=True, slots=True)
class Verdict:
    """Build one with `of`, which keeps one match per rule, strictest first."""

    action: Action = Action.ALLOW
    matches: tuple[Match, ...] = ()

    @classmethod
    def of(cls, *matches: Match) -> "Verdict":
        by_rule: dict[str, Match] = {}
        for match in sorted(matches, key=lambda match: -_STRICTNESS[match.action]):
            by_rule.setdefault(match.rule, match)
        ordered = tuple(by_rule.values())
        return cls(ordered[0].action, ordered) if ordered else ALLOW

    def __or__(self, other: "Verdict") -> "Verdict":
        return Verdict.of(*self.matches, *other.matches) if other.matches else self

    @property
    def stops(self) -> bool:
        return self.action is Action.HOLD or self.action is Action.DENY


ALLOW = Verdict()
