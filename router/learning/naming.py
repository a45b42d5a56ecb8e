"""One name for each of a request's answers, which need not reveal it."""

from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.numeric import value_key
from thinkrate.estimators.difficulty.features import HASHED
from thinkrate.router.learning.keys import Key


def hashed(key: Key, request: str, answer: str) -> str:
    """Equal answers to one request have one hash. It differs in every other request."""
    return HASHED + key.sign(b"answer", f"{request}{value_key(canonical(answer))}".encode(), 8).hex()


class Names:
    def __init__(self, key: Key, request: str, *, text: bool) -> None:
        self._key, self._request, self.text = key, request, text
        self.by_hash: dict[str, str] = {}
        """The name of each answer whose hash is not its name."""
        self._by_group: dict[int | str, str] = {}
        self._hashes: dict[str, str] = {}

    def of(self, answer: str | None, group: int | None) -> str | None:
        if answer is None:
            return None
        if answer not in self._hashes:
            self._hashes[answer] = hashed(self._key, self._request, answer)
        own = self._hashes[answer]
        name = self._by_group.setdefault(own if group is None else group, answer if self.text else own)
        if name != own:
            self.by_hash.setdefault(own, name)
        return name
