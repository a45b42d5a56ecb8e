"""What the reference's reply cost when it was last asked the same question: the best guess of the next."""

from collections import OrderedDict, defaultdict

from thinkrate.router.query import Query

QUESTIONS = 20_000
"""For each key, which is about 3 MB. Each is a hash and a number."""


class ReplyCosts:
    def __init__(self) -> None:
        self._costs: defaultdict[str, OrderedDict[int, float]] = defaultdict(OrderedDict)

    def last(self, query: Query) -> float | None:
        return self._costs[query.caller.name].get(_name(query))

    def add(self, query: Query, cost: float) -> None:
        own, name = self._costs[query.caller.name], _name(query)
        own[name] = cost
        own.move_to_end(name)
        if len(own) > QUESTIONS:
            own.popitem(last=False)


def _name(query: Query) -> int:
    return hash((query.model, query.task, query.question, query.max_tokens, query.options.match))
