"""Recognises the template that a request was made from. Only hashes are kept."""

import hashlib
import re
from collections.abc import Callable, Collection

import msgspec

from thinkrate.router.query import Query

FREQUENT = 8
"""Distinct prompts that must share a template before it is a task of its own."""
MAX_CANDIDATES = 8192
SYSTEM_CHARS = 4000
LEAST_FIXED, MOST_FIXED = 16, 128
"""The length of a prompt's opening or closing part."""
_BREAK = re.compile(r"[\n:：]|[.?!] |[。？！]")
_LINE_BREAK = re.compile(r"[\n:：]")
_DIGITS = re.compile(r"\d+")


class Templates:
    """One API key's templates that are not yet frequent, each with the prompts that it was seen with."""

    def __init__(self) -> None:
        self._prompts: dict[str, tuple[int, ...]] = {}

    def recognise(
        self, query: Query, known: Callable[[str], bool], ruled: Collection[str]
    ) -> tuple[str, bool]:
        """The fingerprint of the most specific frequent template, or else of the setting, and which it is."""
        candidates, setting = _candidates(query)
        # An operator's rule keeps its traffic, even once a more specific template has become frequent.
        for name in (*candidates, setting):
            if name in ruled:
                return name, True
        for name in candidates:
            if known(name) or self._count(name, query.question) >= FREQUENT:
                return name, True
        return setting, False

    def _count(self, name: str, question: int) -> int:
        seen = self._prompts.pop(name, ())
        if question not in seen and len(seen) < FREQUENT:
            seen = (*seen, question)
        self._prompts[name] = seen
        if len(self._prompts) > MAX_CANDIDATES:
            del self._prompts[next(iter(self._prompts))]
        return len(seen)


def _candidates(query: Query) -> tuple[list[str], str]:
    """Fingerprints, the most specific first; and that of the model, tools, schema and system prompt."""
    request, turns = query.request, query.turns
    system = next((text for role, text in turns if role in ("system", "developer")), "")
    asked = next((text for role, text in turns if role == "user"), "")
    tools = [(tool.get("function") or tool) for tool in request.tools or ()]
    names = [tool.get("name") if isinstance(tool, dict) else None for tool in tools]
    form = [names, request.tool_choice, request.response_format] if names or query.wants_json else None
    frame = _fingerprint(query.model, msgspec.json.encode(form).decode())
    setting = _fingerprint(frame, _DIGITS.sub("0", system[:SYSTEM_CHARS]))
    head, tail = _opening(asked, _LINE_BREAK), _closing(asked)
    parts = dict.fromkeys([(head, tail), ("", tail), (head, "")])
    candidates = [_fingerprint(setting, *part) for part in parts if any(part)]
    if system or form:
        candidates.append(setting)
    # A system prompt may carry retrieved text, or the user's name, after its fixed opening.
    if opening := _opening(system, _BREAK):
        candidates.append(_fingerprint(frame, "system", opening))
    return candidates, setting


def _opening(text: str, ends: re.Pattern[str]) -> str:
    """Up to the first break, since a template's slot comes after one."""
    found = ends.search(text, LEAST_FIXED, SYSTEM_CHARS)
    return "" if found is None else _DIGITS.sub("0", text[: min(found.start(), MOST_FIXED)])


def _closing(text: str) -> str:
    start = text.rfind("\n", max(0, len(text) - SYSTEM_CHARS), max(0, len(text) - LEAST_FIXED))
    return "" if start < 0 else _DIGITS.sub("0", text[max(start, len(text) - MOST_FIXED) :])


def _fingerprint(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(errors="replace"), digest_size=6).hexdigest()
