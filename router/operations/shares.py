"""How busy a model's engines are, as far as that counts against one tenant."""

from collections import Counter
from collections.abc import Mapping, Sequence

from thinkrate.router.engines.client import Engine
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.engines.slots import Tenant, crowd
from thinkrate.router.query import Query


def tenant_of(query: Query) -> Tenant:
    return Tenant(query.caller.name, query.batch)


def models_of(fleet: Fleet, query: Query) -> tuple[str, ...]:
    """Those that it may call, the reference last."""
    return tuple(map(fleet.known, [tier.model for tier in query.tiers if not tier.student] or [query.model]))


def calls_against(
    engines: Sequence[Engine], tenant: Tenant, starting: Mapping[Tenant, int], more: int
) -> tuple[float, float]:
    """This process's calls and other processes', if the tenant had `more`. `starting` are yet to come."""
    counts = Counter(starting)
    for engine in engines:
        counts.update(engine.slots.calls)
    own, others = crowd(counts, tenant, more), sum(engine.load.others for engine in engines)
    if engines[0].slots.replicas > 1 and (total := counts.total() + more):
        others *= own / total  # Other replicas are taken to serve the same mix of keys.
    return own, others


def use(fleet: Fleet, model: str, tenant: Tenant, starting: Mapping[Tenant, int], more: int) -> float:
    """As `Fleet.use`, less what other tenants take beyond their shares."""
    whole = fleet.use(model, sum(starting.values()))
    if not whole or not (engines := fleet.usable(model)):
        return whole
    full = sum(engine.load.full or 0 for engine in engines)
    return (sum(calls_against(engines, tenant, starting, more)) - more) / full
