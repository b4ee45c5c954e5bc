"""What all of a process's connections share."""

from dataclasses import dataclass, field
from typing import Protocol

from pginterlock.gates.memory import Memory
from pginterlock.gates.settings import Settings
from pginterlock.holds.budget import Budget
from pginterlock.holds.retry_guard import RetryGuard
from pginterlock.holds.tickets import Tickets
from pginterlock.policy.policy import Policy
from pginterlock.record.record import Record


class Meter(Protocol):
    """Called on the hot path: `statement` runs once for every read."""

    def statement(self, agent: str, verdict: str) -> None: ...
    def rule_match(self, rule: str, action: str) -> None: ...
    def gate_seconds(self, gate: str, seconds: float) -> None: ...
    def hold_wait_seconds(self, seconds: float) -> None: ...
    def rows_committed(self, agent: str, operation: str, rows: int) -> None: ...


@dataclass(slots=True)
class Guard:
    settings: Settings
    policy: Policy
    tickets: Tickets
    budget: Budget
    retry_guard: RetryGuard
    record: Record
    meter: Meter
    memory: Memory = field(init=False)

    def __post_init__(self) -> None:
        self.memory = Memory(self.settings)

    def reload(self, policy: Policy) -> None:
        self.policy = policy
        self.memory.forget()

    def close(self) -> None:
        self.memory.close()
