"""Further calls for a request that has had its reply."""

from collections.abc import Iterable

from msgspec.structs import replace

from thinkrate.policies.episode import Episode
from thinkrate.router.bill.bill import cost_of
from thinkrate.router.execution.charges import Charge
from thinkrate.router.execution.live import LiveDriver
from thinkrate.router.execution.requests.chunk_sizes import MOST
from thinkrate.router.execution.sampler import Sampler
from thinkrate.router.execution.student.students import Students
from thinkrate.router.execution.tiers import Samplers
from thinkrate.router.outcomes.entries import Audit
from thinkrate.router.run import Run


def driver_after(run: Run, episode: Episode, made: int, students: Students | None = None) -> LiveDriver:
    """Its calls yield to other work, and are on a bill of their own. `made` calls have taken their seeds.

    They share the request's reader, so that their answers fall in its groups.
    """
    own = run.driver.sampler
    chunk = None if run.query.tiers else MOST
    options = replace(
        own.call_options, chunk=chunk, first_chunk=0, first_seed=made, background=True, shared=False
    )
    sampler = Sampler(own.query, own.fleet, own.engine, own.reader, options, own.scoring.scorers)
    samplers = Samplers(run.query, sampler, students, sampled=True, probing=run.plan.comparable)
    return LiveDriver(episode, sampler, sampler_for=samplers)


def add_cost(audit: Audit, run: Run, charges: Iterable[Charge]) -> None:
    """Of further samples of the request's reference."""
    for charge in charges:
        audit.tokens += charge.completion
        audit.cost = (audit.cost or 0.0) + cost_of(run.plan.context.tiers[-1], charge)
