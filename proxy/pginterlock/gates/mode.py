"""What is done about a decision. Once a client has logged in, enforcing and observing differ only in what is here."""

from collections.abc import Sequence

from pginterlock.gates import refusal, sightings
from pginterlock.gates.call import Call
from pginterlock.gates.decision import Decision
from pginterlock.gates.outcome import Outcome
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.settings import Agent, Settings
from pginterlock.gates.transaction import Transaction
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.sql.words import Words

_MAY_COMMIT = Words("commit rollback call")


class Mode:
    """Enforces."""

    backstop = True  # the backend is read-only by default, so a transaction is lifted to write and sealed to commit
    asks = True  # people are asked about what the rules hold
    masks = True  # sensitive values are kept out of results and errors

    def __init__(self, agent: Agent, outcome: Outcome) -> None:
        self.wraps = agent.transactions == "wrap"  # a write may come outside a transaction
        self._outcome = outcome

    def refuse(self, error: Exception, calls: Sequence[Call] = ()) -> None:
        """For a check that has failed and is no rule's."""
        raise error

    def screen(self, decision: Decision) -> None:
        """Stop what Text has denied, before anything is begun, planned or bound for it."""
        if decision.error:
            raise decision.error
        if decision.verdict.action is Action.DENY:
            self._outcome.count(decision.verdict)
            raise refusal.denied(decision.verdict.matches)

    def holds_statement(self, call: Call, decision: Decision, transaction: Transaction | None) -> bool:
        """Whether a person must be asked."""
        return _holds(decision)

    def holds_commit(self, transaction: Transaction, decision: Decision, news: Verdict) -> bool:
        """`news` is the part of the verdict that no statement had met."""
        return _holds(decision)

    def masking(self, call: Call) -> None:
        """Its result has sensitive columns."""

    def runs_alone(self, call: Call) -> bool:
        """Whether a statement that comes outside a transaction stays outside."""
        return call.plan.facts.alone is not None


class Observe(Mode):
    """Notes what would have been stopped, and stops nothing."""

    backstop = asks = masks = False

    def refuse(self, error: Exception, calls: Sequence[Call] = ()) -> None:
        if isinstance(error, Refusal):
            self._outcome.observed([sightings.of_refusal(error, calls)])

    def screen(self, decision: Decision) -> None:
        pass

    def holds_statement(self, call: Call, decision: Decision, transaction: Transaction | None) -> bool:
        self._outcome.observed(sightings.of_statement(call, decision))
        if transaction and decision.verdict.stops:
            transaction.would_stop()
        return False

    def holds_commit(self, transaction: Transaction, decision: Decision, news: Verdict) -> bool:
        self._outcome.observed_at_commit(transaction, decision, news)
        if decision.verdict.stops:
            transaction.would_stop()
        return False

    def masking(self, call: Call) -> None:
        self._outcome.observed([sightings.of_mask(call)])

    def runs_alone(self, call: Call) -> bool:
        # A procedure may commit, which it cannot do once wrapped.
        facts = call.plan.facts
        return facts.alone is not None or (facts.kind in ("do", "call") and _MAY_COMMIT.any_in(call.text))


def _holds(decision: Decision) -> bool:
    if decision.verdict.action is Action.DENY:
        raise refusal.denied(decision.verdict.matches, decision.effects)
    return decision.verdict.action is Action.HOLD


def mode_of(settings: Settings) -> type[Mode]:
    return Observe if settings.observe else Mode
