"""The adaptive strategy: at each event, buy more only while the expected gain exceeds the price."""

from collections.abc import Iterable

from msgspec import Struct

from thinkrate.estimators.answers.vocabulary import ABSTAINED
from thinkrate.estimators.difficulty.features import FeatureModel, FeatureState
from thinkrate.estimators.difficulty.predictor import Forecast, Predictor
from thinkrate.policies.auto.outcome import Depth, abstained, outcome_of
from thinkrate.policies.auto.rules import StoppingRules
from thinkrate.policies.calls import Call
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import WAIT, Episode, Flow, Predict, QueryContext


def state_after(calls: Iterable[Call], reading: FeatureModel, context: QueryContext) -> FeatureState:
    state = FeatureState(reading, context.features, context.typical, context.disagreement)
    for call in calls:
        _count(call, state)
    return state


def _count(call: Call, state: FeatureState) -> None:
    if call.state == "finished":
        state.add(call.tokens, None if call.answer == ABSTAINED else call.group, call.answer, call.signals)
    elif call.state == "cut":
        state.add(call.tokens, None, None, None)


class StateTracker:
    """Keeps an episode's features up to date, for training and for deciding alike."""

    __slots__ = ("_read", "_reading", "_recounts", "episode", "state")

    def __init__(self, episode: Episode, reading: FeatureModel) -> None:
        self.episode, self._reading = episode, reading
        self.state = state_after((), reading, episode.context)
        self._read, self._recounts = 0, episode.recounts

    def row(self) -> list[float]:
        episode = self.episode
        if episode.recounts != self._recounts:
            self.state = state_after((), self._reading, episode.context)
            self._read, self._recounts = 0, episode.recounts
        for call in episode.settled[self._read :]:
            _count(call, self.state)
        self._read = len(episode.settled)
        return self.state.row([self.age(call) for call in episode.running if call.state == "running"])

    def age(self, call: Call) -> int:
        """A call that was begun again after a fault may start ahead of the clock."""
        return max(0, self.episode.ledger.clock - call.start) if call.state == "running" else 0


class Auto(Struct, frozen=True):
    predictor: Predictor
    weights: CostWeights
    depth: Depth

    def run(self, episode: Episode) -> Flow:
        rules, tracker = (
            StoppingRules(self.weights, episode.context),
            StateTracker(episode, self.predictor.reading),
        )
        if not (rules.haste or episode.started):
            episode.start()
            episode.note("Starting one sample, as the wait has no price.")
            yield WAIT
        while True:
            forecast = yield Predict(self.predictor, tracker.row())
            if reason := self._decide(tracker, rules, forecast):
                break
            yield WAIT
        _explain(tracker, forecast, f"Stopping: {reason}")
        return outcome_of(episode, reason, tracker.state.leader, forecast.difficulty)

    def _decide(self, tracker: StateTracker, rules: StoppingRules, forecast: Forecast) -> str | None:
        """Start or cancel samples; or else return the reason to stop."""
        episode, state, running = tracker.episode, tracker.state, tracker.episode.running
        if abstained(episode):
            return "the model does not know"
        surplus = rules.surplus(forecast, state)
        width = rules.width(state, surplus)
        if running and not width and state.leader is not None:
            _thin(tracker, rules, forecast, surplus)
        if not (width or running):
            return _settled(state)
        left = self.depth.left(episode)
        if state.margin > left + len(running) or not (left or running):
            return episode.refused or (_settled(state) if state.margin > 1 else self.depth.reason)
        if (more := min(left, width - len(running))) > 0:
            _explain(tracker, forecast, f"Starting {more} more" if episode.started else f"Starting {more}")
            for _ in range(more):
                episode.start()
        return None


def _thin(tracker: StateTracker, rules: StoppingRules, forecast: Forecast, surplus: float) -> None:
    """No new sample is worth its price. Cancel the youngest running until one is worth finishing."""
    episode, running = tracker.episode, tracker.episode.running
    length = forecast.length * (episode.context.typical or tracker.state.mean_length)
    before = len(running)
    while running and not rules.keeps(surplus, tracker.age(running[-1]) / length):
        episode.cancel(running[-1])
    if running:
        _explain(tracker, forecast, f"Keeping {len(running)} of the {before} running")


def _settled(state: FeatureState) -> str:
    if state.leader is None:
        return "no sample gave an answer"
    if state.ended == 1:
        return "one answer is enough at this price"
    return f"lead of {state.margin}" if state.margin > 0 else "a split that is not worth settling"


def _explain(tracker: StateTracker, forecast: Forecast, decision: str) -> None:
    if tracker.episode.notes is not None:
        state = tracker.state
        seen = f"{state.ended} ended, with a lead of {state.margin}" if state.ended else "None has ended"
        tracker.episode.note(
            f"{decision}. {seen}; difficulty {forecast.difficulty:.2f}. Voting on would add "
            f"{100 * forecast.gain:.2f} points, and a sample costs {forecast.length:.2f} typical ones."
        )
