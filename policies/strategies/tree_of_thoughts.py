import re
from collections.abc import Generator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from thinkrate.policies.calls import Ask, Call, Spec
from thinkrate.policies.capabilities import JUDGE, LOGPROB
from thinkrate.policies.episode import Episode, Flow, Outcome, Wait, finish
from thinkrate.policies.strategies.parameters import Parameters, Samples, Share, Steps, Tokens, Word
from thinkrate.policies.strategies.scores import rank, reply_of, score
from thinkrate.policies.strategies.steps import CONCLUDING
from thinkrate.policies.strategies.writing import write

PROPOSE = (
    "Work on this one small step at a time. Steps so far:\n{steps}\n\n"
    'Write only the next step, in one line. If it reaches the answer, begin it with "Answer:".'
)
CONCLUDE = "These steps have been worked out:\n{steps}\n\nUse them to give your full reply."
ANSWER = re.compile(r"^\W*(?:final )?answer\W*:|\\boxed", re.IGNORECASE | re.MULTILINE)


class Thought(Struct, frozen=True):
    thoughts: tuple[str, ...] = ()
    call: Call | None = None
    """The call that proposed the last thought, which holds the state's score."""

    @property
    def steps(self) -> str:
        return "\n".join(self.thoughts) or "(none yet)"

    @property
    def value(self) -> float:
        return -1.0 if self.call is None else max(-1.0, rank(self.call))


SearchFlow = Generator[Wait, Any, Thought | None]


class TreeOfThoughts(Parameters, frozen=True):
    """Propose thoughts, rate the states, and search those that are not pruned (arXiv 2305.10601)."""

    search: Literal["bfs", "dfs"] = "bfs"
    samples: Samples = 3
    """Thoughts proposed for each state."""
    width: Samples = 2
    """States that a breadth-first search keeps at each depth."""
    depth: Steps = 3
    threshold: Share = 0.3
    """A state that scores below this is pruned."""
    expansions: Annotated[int, Meta(ge=1, le=256)] = 16
    """The most states for which thoughts are proposed."""
    thought_tokens: Tokens | None = None
    scorer: Word | None = None

    def run(self, episode: Episode) -> Flow:
        scorer = self.scorer or episode.context.capabilities.scorer(stepwise=True, otherwise=JUDGE)
        driver: list[Thought] = []
        goal = yield from self._search(episode, scorer, driver)
        reason = "reached a solution" if goal else episode.ledger.refusal or "no state led to a solution"
        best = goal or max(driver, key=lambda state: (len(state.thoughts), state.value), default=None)
        first = next((call for call in episode.settled if call.tokens), None)
        spec = Spec(role="answer", parent=first)
        if best is not None:
            task = Ask((("user", CONCLUDE.format(steps=best.steps)),))
            spec = Spec(role="answer", task=task, parent=best.call)
        call = yield from write(episode, spec)
        details = {"scorer": scorer, "thoughts": len(best.thoughts) if best else 0}
        return Outcome(call if call.tokens and call.state != "failed" else None, reason, details=details)

    def _search(self, episode: Episode, scorer: str, driver: list[Thought]) -> SearchFlow:
        """The stack holds each depth's untried states, best first. An empty depth is a dead end."""
        stack, left = [[Thought()]], self.expansions
        while stack and left and not episode.refused:
            if not stack[-1]:
                stack.pop()
                continue
            count = min(self.width if self.search == "bfs" else 1, left)
            states, stack[-1] = stack[-1][:count], stack[-1][count:]
            if self._solves(states[0]):
                return states[0]
            left -= len(states)
            children = yield from self._expand(episode, scorer, [s for s in states if not self._solves(s)])
            kept = [s for s in children if s.call and (s.call.score is None or s.value >= self.threshold)]
            driver += kept
            kept = sorted([*filter(self._solves, states), *kept], key=lambda state: -state.value)
            if kept and self._solves(kept[0]):
                return kept[0]
            pruned = len(children) - len(kept)
            episode.note(
                f"Pruned {pruned} of {len(children)} thoughts" + ("." if kept else ", so backtracked.")
            )
            stack.append(kept)
        return None

    def _expand(
        self, episode: Episode, scorer: str, states: list[Thought]
    ) -> Generator[Wait, Any, list[Thought]]:
        proposals: list[tuple[Thought, Call]] = []
        for state in states:
            spec = Spec(
                role="thought",
                max_tokens=self.thought_tokens,
                task=Ask((("user", PROPOSE.format(steps=state.steps)),), aside=True),
                parent=state.call,
                logprobs=scorer == LOGPROB,
                together=True,
                keep=CONCLUDING,
            )
            proposals += [(state, episode.start(spec)) for _ in range(self.samples)]
        yield from finish(*(call for _, call in proposals))
        calls = {
            (*state.thoughts, thought): call
            for state, call in proposals
            if call.state in ("finished", "cut") and (thought := reply_of(call).strip())
        }
        children = [Thought(thoughts, call) for thoughts, call in calls.items()]
        yield from score(episode, scorer, list(calls.values()), [s.steps for s in children], CONCLUDING)
        return children

    def _solves(self, state: Thought) -> bool:
        return len(state.thoughts) == self.depth or bool(state.thoughts and ANSWER.search(state.thoughts[-1]))
