"""The adaptive strategy: at each event, buy more only while the expected gain exceeds the price."""

from msgspec import Struct

from thinkrate.estimators.difficulty.features import FeatureState
from thinkrate.estimators.difficulty.predictor import Forecast, Predictor
from thinkrate.policies.auto.rules import MARKS, Rules, depth_allowed
from thinkrate.policies.calls import Call
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import WAIT, Episode, Flow, Outcome, Predict, Wait


class StateTracker:
    """Shows an episode to a probe, for training and for deciding alike."""

    __slots__ = ("_read", "episode", "failed", "state")

    def __init__(self, episode: Episode, state: FeatureState) -> None:
        self.episode, self.state = episode, state
        self.failed = self._read = 0

    def row(self) -> list[float]:
        episode = self.episode
        for call in episode.settled[self._read :]:
            if call.state == "finished":
                self.state.add(call.tokens, call.group, call.answer, call.signals)
            elif call.state == "cut":
                self.state.add(call.tokens, None, None, None)
            self.failed += call.state == "failed"
        self._read = len(episode.settled)
        return self.state.row([self.age(call) for call in episode.running if call.state == "running"])

    def age(self, call: Call) -> int:
        """A call that was begun again after a fault may start ahead of the clock."""
        return max(0, self.episode.ledger.clock - call.start) if call.state == "running" else 0

    def wait(self) -> Wait:
        """Until a sample ends; or, before any has, until their running on is news."""
        typical = self.episode.context.typical
        if self.state.ended or typical is None:
            return WAIT
        marks = (int(typical * share) for share in MARKS)
        return next((Wait(mark) for mark in marks if mark > self.episode.ledger.clock), WAIT)


class Auto(Struct, frozen=True):
    predictor: Predictor
    weights: CostWeights
    samples: int

    def run(self, episode: Episode) -> Flow:
        context, rules = episode.context, Rules(self.weights, episode.context)
        watch = StateTracker(
            episode, state := FeatureState(self.predictor.reading, context.features, context.typical)
        )
        if not (rules.haste or episode.started):
            episode.start()
            episode.note("Starting one sample, as the wait has no price.")
            yield WAIT
        while True:
            forecast = yield Predict(self.predictor, watch.row())
            if reason := self._decide(watch, rules, forecast):
                break
            yield watch.wait() if rules.haste else WAIT
        _explain(watch, forecast, f"Stopping: {reason}")
        chosen = episode.best() if state.leader is None else plainest(episode, state.leader)
        return Outcome(chosen, reason, strategy_name(episode), forecast.difficulty)

    def _decide(self, watch: StateTracker, rules: Rules, forecast: Forecast) -> str | None:
        """Start or cancel samples; or else return the reason to stop."""
        episode, state, running = watch.episode, watch.state, watch.episode.running
        surplus = rules.surplus(forecast, state)
        width = rules.width(forecast, state, surplus)
        if running and not width and state.leader is not None:
            _thin(watch, rules, forecast, surplus)
        if not (width or running):
            return _settled(state)
        agreed = state.ended < 2 or state.ended == state.margin
        most = min(self.samples, depth_allowed(self.weights, episode.context, agreed=agreed) + watch.failed)
        left = 0 if episode.refused else max(0, most - episode.started)
        if state.margin > left + len(running) or not (left or running):
            limit = "sample limit" if most == self.samples else "the effort's ceiling"
            return episode.refused or (_settled(state) if state.margin > 1 else limit)
        if (more := min(left, width - len(running))) > 0:
            _explain(watch, forecast, f"Starting {more} more" if episode.started else f"Starting {more}")
            for _ in range(more):
                episode.start()
        return None


def _thin(watch: StateTracker, rules: Rules, forecast: Forecast, surplus: float) -> None:
    """No new sample is worth its price. Cancel the youngest running until one is worth finishing."""
    episode, running = watch.episode, watch.episode.running
    length = forecast.length * (episode.context.typical or watch.state.mean_length)
    before = len(running)
    while running:
        if rules.keeps(watch.state, surplus, len(running), watch.age(running[-1]) / length):
            break
        episode.cancel(running[-1])
    if running:
        _explain(watch, forecast, f"Keeping {len(running)} of the {before} running")


def plainest(episode: Episode, group: int) -> Call:
    """The sample that writes the group's answer as most do; then the briefest answer, then sample."""
    calls = [call for call in episode.settled if call.group == group and call.state == "finished"]
    spellings = [call.answer for call in calls]
    return min(calls, key=lambda call: (-spellings.count(call.answer), len(call.answer or ""), call.tokens))


def strategy_name(episode: Episode) -> str:
    """What an adaptive run amounted to."""
    if len(episode.ledger.calls) == 1:
        return "single"
    return "vote" if sum(episode.tally.votes.values()) > 1 else "first_finish"


def _settled(state: FeatureState) -> str:
    if state.leader is None:
        return "no sample gave an answer"
    if state.ended == 1:
        return "one answer is enough at this price"
    return f"lead of {state.margin}" if state.margin > 0 else "a split that is not worth settling"


def _explain(watch: StateTracker, forecast: Forecast, decision: str) -> None:
    if watch.episode.notes is not None:
        state = watch.state
        seen = f"{state.ended} ended, with a lead of {state.margin}" if state.ended else "None has ended"
        watch.episode.note(
            f"{decision}. {seen}; difficulty {forecast.difficulty:.2f}. Voting on would add "
            f"{100 * forecast.gain:.2f} points, and a sample costs {forecast.length:.2f} typical ones."
        )
