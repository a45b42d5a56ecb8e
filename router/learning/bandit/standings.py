"""What a version's bandit has learned of each task, against the frozen policy."""

from msgspec import Struct

from thinkrate.policies.bandit.selection import Bandit, BanditReport
from thinkrate.policies.bandit.state import context_parts
from thinkrate.policies.cost_weights import CostWeights

SHOWN = 100


class TaskStanding(Struct, frozen=True):
    model: str
    key: str
    task: str
    """With the key, it is empty for what was learned of a model before there were tasks."""
    report: BanditReport


def task_reports(bandit: Bandit, weights: CostWeights, key: str | None = None) -> list[TaskStanding]:
    """Those with the most evidence. With a `key`, only its own."""
    contexts = [context for context in bandit.contexts if key in (None, context_parts(context)[1])]
    return [TaskStanding(*context_parts(each), bandit.report(each, weights)) for each in contexts[:SHOWN]]
