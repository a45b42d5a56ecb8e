"""What to do about an evaluation: the setting to serve, and the reasons to doubt the figures."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from thinkrate.policies.guard.losses import MARGINS, Losses
from thinkrate.policies.policy import DEPTH, Policy
from thinkrate.router.gate import Verdict
from thinkrate.router.offline.evaluation.protocol import DEFAULT_EFFORT, Protocol, Setting
from thinkrate.router.offline.evaluation.scorecard import AUTO, SINGLE, Advice, Point, Slice
from thinkrate.router.replay.datasets import Question, unmatched_labels
from thinkrate.router.replay.identity import share_seen

SAMPLE_WORTH = 0.005
"""The accuracy that the cost of one more sample must buy, for a setting to be advised."""
LEAST_SAVING = 0.02
NOTABLE = 0.05
"""The share of questions from which their being seen, or gated, is worth a warning."""
ONE_SAMPLE = "--max-samples 1"
CURES = {Verdict.UNLIKELY.value: "prose", Verdict.FREE_JSON.value: "json", Verdict.TOOL_TURN.value: "tools"}

logger = logging.getLogger(__name__)


def serve_options(setting: Setting, protocol: Protocol, depth: int, tiers: int) -> str | None:
    """The options with which `serve` does what was replayed."""
    if setting.option is None:
        return None
    capped = protocol.max_samples if tiers > 1 or depth >= DEPTH else depth
    given = {
        "max-samples": capped,
        "max-budget": protocol.budget,
        "engine": protocol.engine,
        "prompt-price": protocol.prompt_price,
        "completion-price": protocol.completion_price,
    }
    pairs = [*given.items(), *(("vote-on", kind) for kind in protocol.vote_on)]
    return " ".join(
        [setting.option, *(f"--{name} {shlex.quote(str(v))}" for name, v in pairs if v is not None)]
    )


def best_value(settings: Mapping[str, tuple[float, float]]) -> str:
    """The setting that is most worth its cost, given each one's accuracy and cost in single samples."""
    return max(settings, key=lambda name: settings[name][0] - SAMPLE_WORTH * settings[name][1])


def advise(part: Slice, featured: Setting, losses: Mapping[str, Losses]) -> Advice | None:
    """None where no setting that `serve` takes was replayed.

    `losses` are each setting's against one sample of the reference, by question.
    """
    points = {point.setting: point for point in part.points(AUTO) if point.options is not None}
    if not points:
        return None
    [single] = part.points(SINGLE)
    costs = {name: point.spend / single.spend for name, point in points.items()}
    if part.tiers:
        return _for_cascade(part, points, costs, featured, losses)
    point = points[best_value({name: (own.accuracy.value, costs[name]) for name, own in points.items()})]
    cost, gain = costs[point.setting], point.accuracy.value - single.accuracy.value
    effect = f"{100 * gain:+.1f} points of {part.noun} over one sample, for {cost:.1f} times the cost"
    if len(points) == 1:
        return Advice(point.setting, point.options, f"{point.setting.capitalize()} gives {effect}.")
    if gain <= SAMPLE_WORTH * max(cost - 1, 0):
        reason = (
            f"More samples do not pay here. The best value is {point.setting}: {effect}. Take one sample."
        )
        return Advice(None, ONE_SAMPLE, reason)
    doubt = " More questions would show whether that is luck." if point.gain and point.gain.low <= 0 else ""
    return Advice(point.setting, point.options, f"Use {point.setting}: {effect}.{doubt}")


def _for_cascade(
    part: Slice,
    points: Mapping[str, Point],
    costs: Mapping[str, float],
    featured: Setting,
    losses: Mapping[str, Losses],
) -> Advice:
    """The cheapest setting that the guard's test shows to be no worse, at the featured effort's margin."""
    [reference], margin = part.points(SINGLE), MARGINS[featured.effort or DEFAULT_EFFORT]
    # With no labels, a changed answer may as well be a better one, so they cannot choose among efforts.
    judged = part.measure == "accuracy"
    good = [name for name in points if losses[name].passes(margin)] if judged else [featured.name]
    point = points[min(good, key=costs.__getitem__, default=featured.name)]
    cost, gain = costs[point.setting], point.accuracy.value - reference.accuracy.value
    quality = f"{100 * gain:+.1f} points of {part.noun}"
    if part.referee == "reference" and part.measure == "agreement":
        quality = f"the same answer on {point.accuracy.value:.1%} of queries"
    effect = f"{quality}, for {cost:.2f} times the cost of {part.tiers[-1].name} alone"
    verdict = f"A loss of {margin:.0%} in {part.noun} is ruled out."
    if not losses[point.setting].passes(margin):
        evidence = "These questions do" if judged else "Agreement alone does"
        verdict = f"{evidence} not rule out a loss of {margin:.0%}."
    if good and cost < 1 - LEAST_SAVING:
        return Advice(point.setting, point.options, f"Use {point.setting}: {effect}. {verdict}")
    reason = f"This cascade was not shown to match its last tier for less. At {point.setting}: {effect}."
    return Advice(None, point.options, reason if good else f"{reason} {verdict}")


def warnings_for(
    questions: Sequence[Question], policy: Policy | None, settings: Sequence[Setting], depth: int, part: Slice
) -> list[str]:
    found = list(_warnings(questions, policy, settings, depth, part))
    for warning in found:
        logger.warning("%s", warning)
    return [*filter(None, [unmatched_labels(questions)]), *found]  # That one was logged on reading.


def gate_warning(gated: Mapping[str, float]) -> str | None:
    """`gated` is the share of requests on which samples were not compared, by reason."""
    if (share := sum(gated.values())) < NOTABLE:
        return None
    reason = max(gated, key=gated.__getitem__)
    cure = f" To compare samples anyway, give --vote-on {CURES[reason]}." if reason in CURES else ""
    return f"The router takes one sample on {share:.0%} of these requests ({reason}).{cure}"


def _warnings(
    questions: Sequence[Question], policy: Policy | None, settings: Sequence[Setting], depth: int, part: Slice
) -> Iterator[str]:
    if policy is not None and (seen := _share_trained_on(policy, questions)) >= NOTABLE:
        yield (
            f"The policy was trained on {seen:.0%} of these questions, which flatters it. "
            "Score other questions, or use --folds."
        )
    if warning := gate_warning(part.gated):
        yield warning
    for setting in settings:
        if setting.match is not None and int(setting.match.removeprefix("vote:")) > depth:
            yield f"At {setting.name}, only {depth} samples a question could be replayed."
    for point in part.points(AUTO):
        if "mean_tokens" in point.parameters and abs(point.tokens.value / point.target - 1) > 2 * NOTABLE:
            yield f"At {point.setting}, the nearest that the router comes is {point.tokens.value:,.0f}."


def _share_trained_on(policy: Policy, questions: Sequence[Question]) -> float:
    """A policy from before fingerprints were kept has only its files' names."""
    if known := policy.card.fingerprints:
        return share_seen((question.fingerprint for question in questions), known)
    sources = [f"{source}." for source in policy.card.sources]
    starts = Counter((f"{q.dataset}.{q.model}.", f"{q.dataset}.jsonl.") for q in questions)
    return sum(count for own, count in starts.items() if any(s.startswith(own) for s in sources)) / len(
        questions
    )
