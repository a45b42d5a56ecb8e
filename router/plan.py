"""What to run for a query, decided before any token."""

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.bandit.selection import Draw
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import QueryContext, Strategy
from thinkrate.policies.policy import Policy
from thinkrate.policies.strategies.single import Single
from thinkrate.router.route import Route
from thinkrate.router.settings import Effort
from thinkrate.router.tasks.task import Task

SINGLE = Single()


class Plan(Struct, frozen=True, kw_only=True):
    """A hook that would change it returns another. What changes while a request runs is in its `Run`."""

    policy: Policy
    context: QueryContext
    task: Task
    effort: Effort
    weights: CostWeights
    samples: int
    """The most samples that `auto`, or an arm in its place, may start."""
    expected: bool = True
    """Whether the request itself suggests an answer that can be compared."""
    comparable: bool = True
    """The same, given its task's history."""
    adaptive: bool = False
    """Whether the router is free to choose the depth of a vote, and the query is worth choosing for."""
    tentative: bool = False
    """Whether the first reply will say if it is worth choosing for."""
    match: int | None = None
    """The size of the vote whose accuracy is wanted."""
    full_vote: bool = False
    """Whether the guard has withdrawn that vote's early stop."""
    strategy: Strategy | None = None
    """None stands for the policy's `auto`."""
    name: str = "auto"
    reason: str | None = None
    """Why it takes one sample, where that is settled in advance."""
    audit: bool = False
    """Whether a vote is to go on after the reply."""
    deep_audit: bool = False
    """Whether it goes deep enough to learn from, and not only as far as the guard needs."""
    audit_chance: float | None = None
    """The probability of an audit, or of a shadow run."""
    route: Route | None = None
    """For a cascade, once no hook may change the plan."""
    unrouted: bool = False
    """Whether the client must get just what it would with no router, even where that is an error."""
    in_shadow: bool = False
    """Whether shadow mode has put the reference in place of routing."""
    routed: "Plan | None" = None
    """The plan that it would have had, if it was drawn for a shadow run."""
    signals: frozenset[str] = frozenset()
    """Signals to gather, beyond those that the policy reads."""
    pressure: float = 0.0
    """How far the engines' load has raised the price: from 0, not at all, to 1, one sample for all."""
    frozen: bool = False
    """Whether a cascade keeps to the policy's own predictors, as on trial or after a rollback."""
    control: bool = False
    """Whether it belongs to a rollout's single-sample control group."""
    draw: Draw | None = None
    """The bandit's choice, if it made one."""
    scorer: str | None = None
    """What `auto` goes by, where answers cannot be compared."""

    @property
    def shadow(self) -> bool:
        """Whether the router will find out, after the reply, what it would have done."""
        return self.routed is not None

    @property
    def reference_votes(self) -> int:
        """The samples that would be taken with no router, which knows nothing of the task's history."""
        votes = self.match and (self.expected or self.comparable) and not self.context.greedy
        return min(self.match, self.samples) if self.match and votes else 1

    def one_sample(self, reason: str) -> "Plan":
        return replace(self, strategy=SINGLE, name="single", reason=reason, adaptive=False, tentative=False)
