"""What is done about a decision. Once a client has logged in, enforcing and observing differ only in what is here."""

from collections.abc import Sequence

from pginterlock.gates import refusal
from pginterlock.gates.call import Call
from pginterlock.gates.decision import Decision
from pginterlock.gates.outcome import Outcome
from pginterlock.gates.settings import Agent, Settings
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.sql.facts import Effect, Facts


class Mode:
    """Enforces."""

    backstop = True  # the backend is read-only by default, so a transaction is lifted to write and sealed to commit
    masks = True  # sensitive values are kept out of results and errors

    def __init__(self, agent: Agent, outcome: Outcome) -> None:
        self.wraps = agent.transactions == "wrap"  # a write that comes outside a transaction is given one
        self._outcome = outcome

    def refuse(self, error: Exception) -> None:
        """For a check that has failed and is no rule's."""
        raise error

    def screen(self, decision: Decision) -> None:
        """Stop what Text has denied, before anything is begun, planned or bound for it."""
        if decision.error:
            raise decision.error
        if decision.verdict.action is Action.DENY:
            self._outcome.count(decision.verdict)
            raise refusal.denied(decision.verdict.matches)

    def holds(self, verdict: Verdict, news: Verdict, calls: Sequence[Call]) -> bool:
        """Whether a person must be asked about these calls. `news` is the part of the verdict not yet reported."""
        if verdict.action is Action.DENY:
            raise refusal.denied(verdict.matches)
        return verdict.action is Action.HOLD

    def runs_alone(self, facts: Facts) -> bool:
        """Whether a statement that comes outside a transaction stays outside."""
        return facts.alone is not None


class Observe(Mode):
    """Notes what would have been stopped, and stops nothing."""

    backstop = masks = False

    def __init__(self, agent: Agent, outcome: Outcome) -> None:
        super().__init__(agent, outcome)
        self.wraps = True

    def refuse(self, error: Exception) -> None:
        pass

    def screen(self, decision: Decision) -> None:
        pass

    def holds(self, verdict: Verdict, news: Verdict, calls: Sequence[Call]) -> bool:
        self._outcome.observed(news, calls[:5])
        return False

    def runs_alone(self, facts: Facts) -> bool:
        # A procedure may commit, which it cannot do once wrapped.
        return facts.alone is not None or facts.effect is Effect.CODE


def mode_of(settings: Settings) -> type[Mode]:
    return Observe if settings.observe else Mode
