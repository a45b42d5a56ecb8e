"""Summaries of one finished sample that tell how sure the model was. None of them reveals its text."""

from collections.abc import Iterable, Sequence

TEXT_SIGNALS = ("hedging", "switching", "late_doubt")
LOGPROB_SIGNALS = ("logprob_mean", "logprob_worst", "logprob_tail")
ANSWER_LOGPROB = "answer_logprob"

_HEDGES = ("maybe", "perhaps", "not sure", "probably", "guess", "confus", "hmm", "might")
_SWITCHES = ("alternatively", "another approach", "another way", "wait", "mistake", "but ")
_READ = 16_000  # Characters read, from the end, so that a long sample costs no more than a short one.
_LATE = 4000
_WINDOW = 32
_FLOOR = -20.0  # Engines report an impossible token as -inf or -9999.


def signals(text: str, logprobs: Sequence[float] | None) -> dict[str, float]:
    """`text` includes the thinking, and `logprobs` are those of the sampled tokens."""
    found: dict[str, float] = {}
    if text:
        read = text[-_READ:].lower()
        found["hedging"] = _per_thousand(read, _HEDGES)
        found["switching"] = _per_thousand(read, _SWITCHES)
        found["late_doubt"] = _per_thousand(read[-_LATE:], _HEDGES + _SWITCHES)
    if logprobs:
        bounded = [value if value > _FLOOR else _FLOOR for value in logprobs]
        ends = range(len(bounded), min(_WINDOW, len(bounded)) - 1, -_WINDOW)
        windows = [_mean(bounded[max(0, end - _WINDOW) : end]) for end in ends]
        found["logprob_mean"] = _mean(bounded)
        found["logprob_worst"] = min(windows)
        found["logprob_tail"] = windows[0]
    return {name: round(value, 4) for name, value in found.items()}


def answer_logprob(logprobs: Iterable[float]) -> float:
    """From those of the answer's own tokens. It is not rounded, as a sure model's is very near 0."""
    return sum(max(value, _FLOOR) for value in logprobs)


def _per_thousand(text: str, phrases: Sequence[str]) -> float:
    return 1000 * sum(map(text.count, phrases)) / len(text)


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)
