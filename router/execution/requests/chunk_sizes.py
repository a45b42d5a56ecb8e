"""How many tokens to ask an engine for at a time. Reading chunks is most of the router's CPU."""

from thinkrate.router.execution.relay import Relay
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query

THINKING, LEAST, GUESS, MOST, UNWATCHED = 8, 16, 32, 256, 512


def chunk_sizes(
    query: Query, plan: Plan, relay: Relay | None, typical: float | None, *, alone: bool, budget: bool
) -> tuple[int | None, int | None]:
    """For the first calls and for the rest: as many as may be, or None for a sample in one piece."""
    # Engines' streaming tool parsers expect one token at a time.
    if (relay is not None and relay.whole) or (query.request.tools and not alone):
        return 1, 1
    # It waits for all its samples, which are short, and no key has to be charged if the caller leaves.
    short, keyed = typical is not None and typical < UNWATCHED, query.caller.cache_salt is not None
    if plan.name == "best_of_n" and short and not (keyed or budget or query.options.deadline):
        return None, None
    if query.options.deadline:
        rest = LEAST
    elif plan.name == "vote" and not keyed:
        # Samples that end tell how far the rest have run, and no key has to be charged if the caller leaves.
        rest = UNWATCHED
    elif typical is None:
        rest = GUESS
    else:
        # Chunks count what is cancelled, and `auto` needs that more exactly, to hold its mean spend.
        rest = max(LEAST, min(MOST, int(typical) // (3 if plan.adaptive else 2)))
    if relay is not None:
        return THINKING, rest
    if budget or query.options.deadline:
        return rest, rest
    if plan.adaptive and plan.strategy is None and not keyed:
        return UNWATCHED, rest  # None of the first round is cancelled before one of them has ended.
    whole = alone or plan.tentative
    return None if whole else rest, None if whole and alone else rest
