"""How one request may use its cascade, decided before any token."""

from msgspec import Struct

from thinkrate.estimators.tiers.predictor import TierPredictor
from thinkrate.policies.cascade.controller import Controller
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.standing import Options
from thinkrate.policies.episode import Strategy


class Route(Struct, frozen=True, kw_only=True):
    lineup: Lineup
    controller: Controller
    options: Options
    origin: str
    """The version of the policy whose recordings or predictor its standing rests on, if there is one."""
    recorded: TierEvidence | None
    predictor: TierPredictor | None
    """That version's own, where it is kept to."""
    withdrawals: int
    """The evidence's count of them, when the request began."""
    depth: int
    vote: Strategy | None
    """What the reference stands for, where that is a vote."""
    audited: bool
    """Whether an audit of it could show anything."""
    ruled_tier: str | None = None
    """The one to which the config file pins its task."""
