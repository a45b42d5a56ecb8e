"""A cascade's audits and reviews, over the replay driver. There is no judge, so free text earns no trust."""

from thinkrate.policies.episode import Episode
from thinkrate.router.audits import plans
from thinkrate.router.audits.reviews import due_of
from thinkrate.router.plan import Plan
from thinkrate.router.planner import Planner
from thinkrate.router.query import Query
from thinkrate.router.replay.driver import Permutation, play, play_together


def audit_replayed(
    planner: Planner, query: Query, plan: Plan, episode: Episode, permutation: Permutation, request_id: str
) -> None:
    """Draw for an ended request. Its audit's calls go on its ledger, to be paid for but not waited for."""
    route, outcome = plan.route, episode.outcome
    if route is None or outcome is None or outcome.trail is None or outcome.call is None or not route.audited:
        return
    draw = plans.draw(query, plan, route, outcome.trail, planner.random, learn=True)
    if draw.drawn:
        strategy, ledger = plans.other_side(plan, route, outcome.trail, plan.context.barred), episode.ledger
        waited, samples = ledger.clock, ledger.samples
        play_together([play(Episode(strategy, plan.context, ledger, None), permutation)])
        ledger.clock, ledger.samples = waited, samples
        row = plans.audited_row(query, plan, route, strategy.trail, request_id, draw.weight)
        plan.task.learn(plans.news_of(query, route, outcome.trail, strategy.trail, row))
    due = due_of(plan, route)
    if (evidence := due.evidence) is not None:
        begun = due.begin(evidence)
        begun.conclude(begun.review.run())
