"""What each model's traffic has shown: how long its samples run, and how often they disagree."""

from msgspec import Struct

from thinkrate.policies.calls import Call

MEMORY = 500
"""Requests over which the means are taken."""
DOUBT = 10
"""Requests that are taken to have dissented, before any is seen."""
MAX_MODELS = 1000


class _Means(Struct):
    seen: int = 0
    length: float = 0.0
    dissenting_length: float = 0.0


class Lengths:
    def __init__(self) -> None:
        self._means: dict[str, _Means] = {}

    def typical(self, model: str) -> float | None:
        return self._means[model].length if model in self._means else None

    def disagreement(self, model: str, running: int) -> float | None:
        """The share of tokens that go to queries whose first two samples do not agree.

        Those that agree end first, so those still running count as dissenting. That fades with traffic.
        """
        if (means := self._means.get(model)) is None:
            return None
        unseen = DOUBT + running
        return (means.seen * means.dissenting_length / means.length + unseen) / (means.seen + unseen)

    def observe(self, model: str, calls: list[Call]) -> None:
        """Count a request once, however many samples it took, or hard queries would weigh more."""
        samples = [call for call in calls if call.spec.role == "sample"]
        lengths = [call.tokens for call in samples if call.state == "finished" and call.tokens]
        if not lengths or (model not in self._means and len(self._means) >= MAX_MODELS):
            return
        means, length = self._means.setdefault(model, _Means()), sum(lengths) / len(lengths)
        means.seen += 1
        weight = min(means.seen, MEMORY)
        means.length += (length - means.length) / weight
        means.dissenting_length += (length * _dissent(samples) - means.dissenting_length) / weight


def _dissent(samples: list[Call]) -> bool:
    ended = sorted((c for c in samples if c.state != "cancelled"), key=lambda call: call.start + call.tokens)
    agreed = len(ended) > 1 and ended[0].group is not None and ended[0].group == ended[1].group
    return len(samples) > 1 and not agreed
