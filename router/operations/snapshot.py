"""How the router stands now, as the dashboard and `/admin/status` show it."""

from msgspec import Struct, field

from thinkrate.policies.cost_weights import CostWeights


class EngineState(Struct, frozen=True):
    name: str
    up: bool
    calls: float
    capacity: float | None
    running: float | None
    """This and the next two are the engine's own figures, where it reports any."""
    waiting: float | None
    cache: float | None


class Snapshot(Struct, frozen=True, kw_only=True):
    weights: CostWeights = field(name="knob")
    """What a query at the default effort gets now, on the model under most pressure."""
    base_weights: CostWeights = field(name="base_knob")
    pressure: float
    running: int
    """Requests, over all replicas."""
    queued: int
    replicas: int
    """This process, and others that have requests."""
    pass_through: bool
    rollout: float
    draining: bool
    prompt_price: float | None
    completion_price: float | None
    currency: str
    engines: list[EngineState]
