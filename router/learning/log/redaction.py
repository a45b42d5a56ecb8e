"""Takes a request's own words out of the messages that are logged with it."""

import re
from collections.abc import Iterator
from typing import Any

HIDDEN = "…"
LONGEST = 500
SEARCHED = 200_000
"""In a request with more characters than this, every uncommon word is taken to occur."""
COMMON = frozenset(
    """
    a after an and api are argument at available bad be before but by call can cannot closed completion
    connection content context could did does down empty ended engine error exceed exceeded exceeds exist
    expected failed field for found from gateway has have however in input internal invalid is it key
    large least length less limit long max maximum may memory message messages missing model more most must
    no not of on only or out output overloaded parameter please prompt quota rate reduce reply request
    requested response s sample scorer server service stopped supported than that the there this tier time
    timed timeout to token tokens too try type unavailable unknown unsupported value was were with you your
    """.split()  # noqa: SIM905
)
"""Words that say what went wrong, and nothing of any prompt."""
_WORD = re.compile(r"[\w\\]+")
_RUN = re.compile(rf"{HIDDEN}(?:\W{{0,3}}{HIDDEN})+")
_QUOTED = re.compile(r'"[\s\S]*"')
_NAMES = ("strategy", "scorer")
"""The parameters whose values the operator has defined."""


def redacted(message: str, *texts: Any) -> str:
    """An engine's message, less each word that is among the strings of `texts`, since engines quote them."""
    strings, size = [], 0
    for string in _strings(texts):
        if (size := size + len(string) + 1) > SEARCHED:
            break
        strings.append(string)
    private = None if size > SEARCHED else "\n".join(strings).casefold()

    def shown(word: re.Match[str]) -> str:
        own = word[0].casefold()
        safe = own in COMMON or (private is not None and own not in private and "\\" not in own)
        return word[0] if safe else HIDDEN

    return _RUN.sub(HIDDEN, _WORD.sub(shown, message[:LONGEST]))


def without_parameters(text: str, parameters: dict[str, Any]) -> str:
    """A strategy's note or reason, less what it quotes and whatever text the caller gave the strategy."""
    text = _QUOTED.sub(f'"{HIDDEN}"', text)
    for given in _strings(parameters, _NAMES) if parameters else ():
        if len(given := given.strip()) > 2:
            text = text.replace(given, HIDDEN)
    return text


def _strings(value: Any, skipped: tuple[str, ...] | None = None) -> Iterator[str]:
    """The strings in some JSON. With nothing `skipped`, an object's keys count too."""
    stack = [value]
    while stack:
        match each := stack.pop():
            case str():
                yield each
            case dict() if skipped is None:
                stack += [*each, *each.values()]
            case dict():
                stack += [item for key, item in each.items() if key not in (skipped or ())]
            case list() | tuple():
                stack += each
