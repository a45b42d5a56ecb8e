"""Whether a conversation's next reply ends in a short answer that samples can be compared on.

Four logistic models, fitted by training/comparable.py, each answer one question about one message.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain, islice, pairwise, repeat

import msgspec

from thinkrate.estimators.answers.free_text import Expectation
from thinkrate.estimators.answers.shape import Shape
from thinkrate.estimators.answers.vocabulary import NO, THANKS, is_unspaced, mentions, tokens
from thinkrate.estimators.errors import InputError

THRESHOLD = 0.5
FORMAT = 1

_EDGE_CHARS = 400  # Read at each end of a long message: instructions sit there, pasted material between.
_USER_TURNS = 8
_SYSTEM_TURNS = 3
_EDGE_SENTENCES = 4
_ASSENT_CHARS = 30
_OFFER_CHARS = 200
_MATERIAL_CHARS = 60
_SEARCHED_CHARS = 20_000
_ASKING = frozenset(
    ("what", "which", "when", "where", "many", "much", "does", "that", "with", "have", "your")
)
_CLEAR = 0.7  # The probability above which a system prompt's sentence counts as setting the task.
_SYSTEM_LOG_ODDS = 3.0  # Added where the system prompt asks for answers; too little to turn a greeting.

_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"  # Kana and Han: one character is one word.
_NUMBER = re.compile(
    r"\d+(?:[.,]\d+)*|\b(?:two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|fifteen|twenty|thirty"
    r"|forty|fifty|sixty|hundred|thousand|dozen|half|twice)\b"
)
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]+|\S")
_SENTENCE_END = re.compile(r"[.!:]\s+|[\n。！：]|(?<=[?？])")
_OPTION = re.compile(r"(?:^|[\s(])([a-e])[).:]\s")

Features = list[set[str]]


class Logistic(msgspec.Struct, frozen=True):
    bias: float
    weights: dict[str, float]

    def __call__(self, features: Features, shift: float = 0.0) -> float:
        score = self.bias + shift
        for group in features:
            score += math.fsum(map(self.weights.get, group, repeat(0.0))) * scale(group)
        return 0.5 + 0.5 * math.tanh(score / 2)


@dataclass(frozen=True, eq=False)
class Weights:
    format: int
    follows: Logistic
    """The user's message continues the one before it, and is of whatever kind that was."""
    asks: Logistic
    """The user's message, taken alone, asks for a comparable answer."""
    system_asks: Logistic
    """A sentence of the system prompt asks for comparable answers."""
    system_forbids: Logistic
    """A sentence of the system prompt makes each message the input of an open task, such as translation."""


class _Header(msgspec.Struct):
    format: int


def expectation(
    shape: Shape, declared: bool | None, chance: Callable[[], float] | None = None
) -> Expectation:
    """Whether the request itself says that a reply in words amounts to one short answer.

    `declared` is its `comparable` option, and `chance` gives `comparable` where that may be known already.
    A task's history does not count here: that a number can be read in each summary makes it no answer.
    """
    if shape.kind == "agent" or declared is False:
        return "none"
    if declared or shape.vote_on:
        return "declared"
    if shape.stated or shape.kind != "text":
        return "likely" if shape.stated else "none"
    return "likely" if (chance() if chance else comparable(shape.turns)) >= THRESHOLD else "none"


def comparable(turns: Sequence[tuple[str, str]]) -> float:
    """The probability that the reply to these (role, text) turns is worth voting on."""
    return probability(_shipped(), turns)


def probability(weights: Weights, turns: Sequence[tuple[str, str]]) -> float:
    if turns and turns[-1][0] in ("tool", "function"):
        return 0.0
    system = list(islice((text for role, text in turns if role in ("system", "developer")), _SYSTEM_TURNS))
    asked = list(islice(_requests(turns), _USER_TURNS))
    if asked and (context := next((text for text in system if _is_about(asked[0], text)), None)):
        # Material for the question counts the same in the system's message as in the user's.
        system.remove(context)
        asked[0] = f"{context}\n\n{asked[0]}"
    allowed, shift = _instructions(weights, "\n".join(map(_edges, system)))

    total, undecided = 0.0, 1.0
    for back, text in enumerate(asked, 1):
        seen = features(text)
        follows = weights.follows(seen) if back < len(asked) else 0.0
        total += undecided * (1 - follows) * weights.asks(seen, shift)
        undecided *= follows
        if undecided < 0.05:
            break
    return allowed * total


def _requests(turns: Sequence[tuple[str, str]]) -> Iterator[str]:
    """The user's messages, last first, less any that only tells the assistant to go ahead."""
    for index in reversed(range(len(turns))):
        role, text = turns[index]
        if role == "user" and not (index > 1 and _assents(text, *turns[index - 1])):
            yield text


def _assents(text: str, role: str, before: str) -> bool:
    """In any language, a few words after a short question from an assistant that has yet to answer."""
    if role != "assistant" or len(text) > _ASSENT_CHARS or len(before) > _OFFER_CHARS or "?" in text:
        return False
    said, offer = tokens(text.lower()), before.rstrip()
    if not offer.endswith(("?", "？", "؟")) or len(text.split()) > 4 or any(word in NO for word in said[:1]):
        return False
    has_answered = re.search(r"\d[^?]*[.!。] ?\D", offer)
    return not has_answered and not mentions(text.lower(), THANKS)


def _is_about(question: str, material: str) -> bool:
    """Whether a short question takes most of its words from this text."""
    if len(question) > _EDGE_CHARS or len(material) < _MATERIAL_CHARS or not mentions(question, ("?", "？")):
        return False
    said = tokens(question.lower())
    pairs = (a + b for a, b in pairwise(said) if is_unspaced(a[0]) and is_unspaced(b[0]))
    terms = {*pairs, *(word[:6] for word in said if len(word) > 3 and word not in _ASKING)}
    found = sum(map(material[:_SEARCHED_CHARS].lower().__contains__, terms))
    return found >= 2 and 2 * found >= len(terms)


@lru_cache(maxsize=256)
def _instructions(weights: Weights, system: str) -> tuple[float, float]:
    """How far a system prompt allows comparable answers, and the log-odds that it adds to them.

    One sentence near either end can set the task, so the strongest counts. Weak ones count for nothing, or
    boilerplate would add up to an instruction.
    """
    sentences = [part.rstrip(".") for part in _SENTENCE_END.split(system) if len(part) > 8]
    seen = [features(sentence) for sentence in {*sentences[:_EDGE_SENTENCES], *sentences[-_EDGE_SENTENCES:]}]
    forbids = max(map(weights.system_forbids, seen), default=0.0)
    asks = max(map(weights.system_asks, seen), default=0.0)
    return 1 - forbids if forbids > _CLEAR else 1.0, _SYSTEM_LOG_ODDS if asks > _CLEAR else 0.0


def _edges(text: str) -> str:
    return text if len(text) <= 2 * _EDGE_CHARS else f"{text[:_EDGE_CHARS]} {text[-_EDGE_CHARS:]}"


def features(text: str) -> Features:
    """Groups of named features: the words, how the message opens, what it asks, and its shape."""
    text, numbers = _NUMBER.subn("0", _edges(text).lower().replace("’", "'").strip())
    sentences = [words for part in _SENTENCE_END.split(text) if (words := _WORD.findall(part))] or [[""]]
    words = list(chain.from_iterable(sentences))
    first, last = sentences[0], sentences[-1]
    request = next((sentence for sentence in reversed(sentences) if sentence[-1] in ("?", "？")), last)
    amount = min(numbers, 3)
    given = "given" if numbers > 1 else "bare"
    return [
        set(words),
        set(map(" ".join, pairwise(words))),
        {f"first:{first[0]}", f"first:{' '.join(first[:2])}", f"last:{last[0]}"},
        {f"opening:{word}" for word in first[:8]},
        {f"request:{word}" for word in request},
        {f"{given}:{a} {b}" for a, b in pairwise(request)},
        {
            f"numbers:{amount} question:{request[-1] in ('?', '？')}",
            f"numbers:{amount} length:{len(words).bit_length()}",
            f"numbers:{amount} sentences:{min(len(sentences), 3)}",
            f"options:{min(len(set(_OPTION.findall(text))), 3)}",
            f"lines:{min(text.count(chr(10)), 4)}",
        },
    ]


def scale(group: set[str]) -> float:
    """Gives each group unit length, so that a long passage cannot outvote a short instruction."""
    return 1 / math.sqrt(len(group) or 1)


def read_weights(data: bytes) -> Weights:
    found = msgspec.json.decode(data, type=_Header).format
    if found != FORMAT:
        raise InputError(f"The prompt weights have format {found}; this thinkrate reads format {FORMAT}.")
    return msgspec.json.decode(data, type=Weights)


@cache
def _shipped() -> Weights:
    return read_weights(files("thinkrate.estimators").joinpath("shipped/comparable.json").read_bytes())
