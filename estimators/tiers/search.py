"""The best route at each price of accuracy, by backward induction over the questions of a table."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thinkrate.estimators.stats.frontier import Floats
from thinkrate.estimators.tiers.patterns import SILENT, pattern_of
from thinkrate.estimators.tiers.routes import Branch, Node, Route, name_of
from thinkrate.estimators.tiers.table import Places, Table

PRICES = np.array([0.001, 0.004, 0.007, 0.011, 0.016, 0.023, 0.033, 0.047, 0.07, 0.1, 0.15, 0.25, 0.5])
"""The accuracy that the cost of one call to the reference must buy."""
EDGES = np.array([-0.67, 0.0, 0.67])
"""Between the grades of difficulty, in standard deviations of the score."""
RIDGE = 30.0
GRADE_PRIOR = 15
STOP_DOUBT, DETOUR_DOUBT, OVERRULE_DOUBT = 0.3, 0.05, 1.5
"""Wrong answers presumed in each state, so that a rare one goes to the reference and keeps its answer."""
RATED_SILENT = 10
"""Labels that a state needs before it may return a reply with no answer to compare."""
SUREST = 0.995
AHEAD = 0.85
"""How often a cheap slot must follow another for them to start together."""
WIDE, WIDE_DEPTH = 4, 2
"""With more slots than the first, a route calls at most the second number of cheap ones."""

Called = tuple[int, ...]


class _Result(Struct, frozen=True):
    """What comes of each question at each price, from some state on."""

    chosen: Places
    cost: Floats


class _State:
    """The questions as they look once some slots have been called."""

    def __init__(self, table: Table, called: Called) -> None:
        known: dict[str, int] = {}
        seen = (pattern_of(pattern[slot] for slot in called) for pattern in table.patterns)
        self.branch: Places = np.array([known.setdefault(each, len(known)) for each in seen])[table.kinds]
        self.patterns = list(known)
        self.members: Floats = np.eye(len(known))[:, self.branch]
        self.sizes: Floats = self.members.sum(axis=1)
        features = np.column_stack([table.shapes, table.lengths[:, called]])
        centres = self.means(features)
        centred, scale = features - centres[self.branch], features.std(axis=0) + 0.02
        usual = self.means(table.disagreement[:, None])[:, 0].clip(0.02, 0.98)
        self.weights: Floats = np.linalg.solve(
            centred.T @ centred + RIDGE * np.diag(scale**2), centred.T @ table.disagreement
        ).round(5)
        score = centred @ self.weights
        edges = EDGES * (score.std() + 1e-6)
        self.edges: Floats = (centres @ self.weights)[:, None] + edges
        self.grade: Places = np.searchsorted(edges, score)
        grades = np.eye(len(EDGES) + 1)[self.grade]
        self.counts: Floats = self.members @ grades
        shifts = score @ grades / (grades.sum(axis=0) + 1) / np.mean((usual * (1 - usual))[self.branch])
        risk = 1 / (1 + (1 / usual[:, None] - 1) * np.exp(-shifts))
        self.risk: Floats = risk / ((risk * self.counts).sum(axis=1) / self.sizes)[:, None]
        """How much more often than the branch as a whole each of its grades goes wrong."""
        self._graded = (self.members[:, None] * grades.T).reshape(-1, len(grades))
        self.moves: Places = np.zeros((len(known), len(EDGES) + 1, len(PRICES)), np.intp)

    def means(self, values: Floats) -> Floats:
        return self.members @ values / self.sizes[:, None]

    def by_grade(self, values: Floats) -> Floats:
        """The means of each branch's grades, drawn toward that of the branch."""
        sums = (self._graded @ values).reshape(len(values), *self.counts.shape, -1)
        prior = GRADE_PRIOR * sums.sum(axis=2, keepdims=True) / self.sizes[:, None, None]
        found: Floats = (sums + prior) / (self.counts[:, :, None] + GRADE_PRIOR)
        return found


class Search:
    def __init__(self, table: Table) -> None:
        self._table, self._reference = table, table.costs.shape[1] - 1
        self._gains = table.right - table.right[:, -1:]
        self._states: dict[Called, _State] = {}
        result = self._solve(())
        self.chosen, self.costs = result.chosen, result.cost
        """By question and price, the slot that is returned and what the calls cost."""

    def route(self, price: int) -> tuple[Route, list[float]]:
        """The route at this place in `PRICES`, and the share of questions on which it calls each slot."""
        nodes, shares = {}, [0.0] * (self._reference + 1)
        waiting: list[tuple[Called, NDArray[np.bool_]]] = [((), np.ones(len(self.chosen), bool))]
        for called, reached in waiting:
            state = self._states[called]
            moves = state.moves[state.branch, state.grade, price]
            ahead = None
            for slot in sorted(set(moves[reached].tolist()) - set(called)):
                going = reached & (moves == slot)
                waiting.append(((*called, slot), going))
                shares[slot] += float(going.mean())
                if called and slot != self._reference and going.sum() >= AHEAD * reached.sum():
                    ahead = slot
            nodes[name_of(called)] = self._node(called, price, ahead)
        return Route(nodes), shares

    def election(self, called: Called) -> Route:
        """Only the last step of a route: which answer to return, once these slots have all been called."""
        self._elect(called)
        return Route({name_of(called): self._node(called, 0, None)})

    def _node(self, called: Called, price: int, ahead: int | None) -> Node:
        state, right = self._states[called], self._table.right
        moves = state.moves[:, :, price]
        means = (state.members @ right + right.mean(axis=0)) / (state.sizes[:, None] + 1)
        chance = np.take_along_axis(means, moves, axis=1)
        confidence = chance / (chance + (1 - chance) * state.risk)
        confidence = confidence.clip(1 - SUREST, SUREST)
        branches = zip(
            state.edges.round(5).tolist(), moves.tolist(), confidence.round(3).tolist(), strict=True
        )
        named = {pattern: Branch(*branch) for pattern, branch in zip(state.patterns, branches, strict=True)}
        return Node(state.weights.tolist(), named, ahead)

    def _elect(self, called: Called) -> Places:
        state = self._states[called] = _State(self._table, called)
        doubts = np.array(
            [[np.inf if each in SILENT else OVERRULE_DOUBT for each in pattern] for pattern in state.patterns]
        )
        doubts[:, -1] = 0
        best: Places = np.array(called)[(state.members @ self._gains[:, called] - doubts).argmax(axis=1)]
        state.moves[:] = best[:, None, None]
        return best[state.branch]

    def _solve(self, called: Called) -> _Result:
        table, shape = self._table, (len(self._gains), len(PRICES))
        if self._reference in called:
            return _Result(np.broadcast_to(self._elect(called)[:, None], shape), np.zeros(shape))
        state = self._states[called] = _State(table, called)
        onward = self._onward(called)
        results = [self._solve((*called, slot)) for slot in onward]
        # The axes are the option, the question or else the branch and its grade, and the price.
        chosen = np.stack(
            [*(each.chosen for each in results), *(np.full(shape, s) for s in reversed(called))]
        )
        costs = np.zeros(chosen.shape)
        for place, (slot, result) in enumerate(zip(onward, results, strict=True)):
            costs[place] = result.cost + table.costs[:, slot, None]
        gains = self._gains.take(chosen + np.arange(shape[0])[:, None] * self._gains.shape[1])
        gains -= gains[0].copy()
        totals = state.members @ gains - self._doubts(state, len(onward))[:, :, None]
        spent = PRICES * state.by_grade(costs)
        weights = state.risk / (state.sizes[:, None] + 1)
        worth = totals[:, :, None] * weights[:, :, None] - spent
        state.moves = np.array([*onward, *reversed(called)])[worth.argmax(axis=0)]
        # Each question is scored by the move that the others would have chosen.
        unseen = worth[:, state.branch, state.grade] - gains * weights[state.branch, state.grade, None]
        taken = unseen.argmax(axis=0) * chosen[0].size + np.arange(chosen[0].size).reshape(shape)
        return _Result(chosen.take(taken), costs.take(taken))

    def _onward(self, called: Called) -> list[int]:
        """The slots that may be called next, the reference's first. One tier's are called in order."""
        slots, latest = self._table.slots, max(called, default=-1)
        if len(slots) > WIDE and len(called) == WIDE_DEPTH:
            return [self._reference]
        later = range(self._reference, latest, -1)
        return [slot for slot in later if slot == latest + 1 or slots[slot] != slots[slot - 1]]

    def _doubts(self, state: _State, onward: int) -> Floats:
        rated = state.members @ self._table.rated >= RATED_SILENT
        stops = [
            [np.inf if each in SILENT and not known else STOP_DOUBT for each in reversed(pattern)]
            for pattern, known in zip(state.patterns, rated, strict=True)
        ]
        return np.array([[0, *[DETOUR_DOUBT] * (onward - 1), *own] for own in stops]).T
