"""How many tokens to ask an engine for at a time. Reading chunks is most of the router's CPU."""

from thinkrate.policies.strategies.single import Single
from thinkrate.router.run import Run

LEAST, GUESS, MOST = 16, 32, 256


def chunk_size(run: Run, typical: float | None) -> int | None:
    """As many as the request allows; None for the whole sample in one piece."""
    query, plan = run.query, run.plan
    alone = isinstance(plan.strategy, Single)
    # Engines' streaming tool parsers expect one token at a time.
    if run.driver.sampler.relay is not None or (query.request.tools and not alone):
        return 1
    if query.options.deadline:
        return LEAST
    if alone and not run.ledger.limits.budget:
        return None
    if typical is None:
        return GUESS
    # `auto` acts on how far unfinished samples have run. Otherwise that only estimates what was cancelled.
    return max(LEAST, min(MOST, int(typical) // (3 if plan.adaptive else 2)))
