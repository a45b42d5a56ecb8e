"""Further samples for a request that has had its reply, as a vote's audit and its shadow run both take."""

from thinkrate.policies.episode import Episode
from thinkrate.policies.ledger import Limits
from thinkrate.policies.strategies.vote import Vote
from thinkrate.router.audits.calls import add_cost, driver_after
from thinkrate.router.execution.live import LiveDriver
from thinkrate.router.outcomes.entries import Audit
from thinkrate.router.run import Run


async def more_samples(run: Run, audit: Audit, count: int, limits: Limits, made: int) -> LiveDriver:
    """Run them to their ends, at the audit's cost. `made` calls have taken their seeds."""
    driver = driver_after(run, Episode.begin(Vote(samples=count, wait=True), run.plan.context, limits), made)
    try:
        await driver.run()
    finally:
        add_cost(audit, run, driver.sampler.meters.charges().values())
    return driver
