"""A request's calls, as rows and the predictor see them."""

from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Any

from msgspec import Struct

from thinkrate.estimators.difficulty.signals import ANSWER_LOGPROB
from thinkrate.estimators.tiers.rows import ABSTAINS, BAD, FAILED, UNREAD, Row, RowCall, packed, pattern_of
from thinkrate.policies.calls import Call, Score, Spec, Trail
from thinkrate.policies.episode import Episode, Wait, finish
from thinkrate.policies.strategies.scores import reply_of

PASSING, CHECK_SECONDS = 0.5, 30.0


def _no_labels(_: str) -> tuple[int, ...]:
    return ()


class CallReader(Struct, frozen=True):
    by_value: bool = True
    """Whether the request has an answer that can be compared by value. If not, none that is read counts."""
    labels: Callable[[str], tuple[int, ...]] = _no_labels
    """Hashes the classes of an answer."""

    def read(self, trail: Trail, slot: int) -> tuple[Hashable, RowCall]:
        """A slot's mark in a pattern, and its signals."""
        call, passed = trail.calls.get(slot), trail.passed.get(slot, True)
        if call is None or call.state not in ("finished", "cut"):
            return FAILED, RowCall()
        own = RowCall(call.tokens, call.prompt_tokens, call.cached_tokens)
        if call.state == "cut" or call.invalid or not passed:
            return BAD, own
        # Words in place of a tool call are read as abstaining only once another reply has made a call.
        if not self.by_value or call.group is None or (call.abstains and call.free_text):
            return UNREAD, own
        if call.abstains:
            return ABSTAINS, own
        own.labels, own.free_text = self.labels(call.answer or ""), call.free_text
        own.logprob = call.signals.get(ANSWER_LOGPROB) if call.signals else None
        return call.group, own


def check_of(episode: Episode, scorer: str | None, call: Call) -> Generator[Wait, Any, bool]:
    """Whether a reply passes. With a scorer that fails or hangs, it does not."""
    if scorer is None or call.state != "finished" or call.invalid:
        return True
    info = episode.context.capabilities.scorer_info(scorer)
    task, tokens = Score(scorer, reply_of(call)), info.tokens if info else 0
    scored = episode.start(
        Spec(role="score", max_tokens=tokens, task=task, parent=call, patience=CHECK_SECONDS)
    )
    yield from finish(scored)
    call.score = scored.score
    return scored.score is not None and scored.score >= PASSING


def row_of(
    trail: Trail, slots: int, reader: CallReader, question: int, features: Sequence[float], kind: str
) -> Row:
    marks, calls = zip(*(reader.read(trail, slot) for slot in range(slots)), strict=True)
    return Row(question, pattern_of(marks), list(calls), packed(features), kind)
