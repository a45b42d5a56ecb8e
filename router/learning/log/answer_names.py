"""One name for each of a request's answers, which need not reveal it."""

from thinkrate.estimators.answers import ABSTAINED, Shape, read_label
from thinkrate.estimators.answers.equality import canonical, unwrapped
from thinkrate.estimators.answers.numeric import value_key
from thinkrate.estimators.answers.units import unit_of
from thinkrate.estimators.difficulty.features import HASHED
from thinkrate.router.learning.log.keys import Key

INSIDE = b"inside"
_SHAPES = (Shape("json"), Shape("tool"), Shape("agent"))


def hashed(key: Key, request: str, answer: str, purpose: bytes = b"answer", *, unit: bool = True) -> str:
    """Equal answers to one request have one hash. It differs in every other request."""
    measure = f" {found}" if unit and (found := unit_of(answer)) else ""
    return HASHED + key.sign(purpose, f"{request}{value_key(canonical(answer))}{measure}".encode(), 8).hex()


def other_hashes(key: Key, request: str, right: str) -> list[str]:
    """Of a right answer as a part of a sample's, less its unit, and less the fields that do not vote."""
    structured = right.startswith(("{", "["))
    reduced = sorted({read_label(right, shape) for shape in _SHAPES} - {right}) if structured else []
    return [
        hashed(key, request, right, INSIDE),
        hashed(key, request, right, unit=False),
        *(hashed(key, request, each) for each in reduced),
    ]


class AnswerNames:
    def __init__(self, key: Key, request: str, *, text: bool) -> None:
        self.key, self._request, self.text = key, request, text
        self.by_hash: dict[str, str] = {}
        """Names, by the hashes that differ from them: an answer's, its JSON value's, its bare number's."""
        self._by_group: dict[int | str, str] = {}
        self._hashes: dict[str, str] = {}

    def of(self, answer: str | None, group: int | None) -> str | None:
        if answer is None:
            return None
        new = answer not in self._hashes
        own = self._hashes[answer] = self._hashes.get(answer) or hashed(self.key, self._request, answer)
        shown = answer if self.text or answer == ABSTAINED else own
        name = self._by_group.setdefault(own if group is None else group, shown)
        if name != own:
            self.by_hash.setdefault(own, name)
        if new:
            parts = [*unwrapped(canonical(answer)), *([answer] if unit_of(answer) else [])]
            for part in parts:
                self.by_hash.setdefault(hashed(self.key, self._request, part, INSIDE, unit=False), name)
        return name
