"""One task's evidence on its cheap tiers, and the route that it allows."""

from random import Random

from msgspec import Struct

from thinkrate.policies.cascade.reference import Reference
from thinkrate.policies.episode import QueryContext, Strategy
from thinkrate.policies.observation import Observation


class Trust(Struct):
    requests: int = 0
    rewards: int = 0

    def observe(self, observation: Observation) -> None:
        self.requests += 1

    def rate(self, observation: Observation, reward: float, right_group: int | None) -> None:
        self.rewards += 1

    def strategy(
        self,
        context: QueryContext,
        effort: str,
        random: Random,
        *,
        comparable: bool,
        vote: Strategy,
        explore: bool = True,
        min_confidence: float | None = None,
    ) -> Strategy:
        """`vote` is the policy's vote on the reference. Without `explore`, no tier is tried or audited.

        The result is a `Reference` wherever the reference alone answers, since only that can stream.
        """
        return Reference()
