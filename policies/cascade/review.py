"""From a task's rows to what it may serve: fit the predictor, ask the guard, and let the bandit choose."""

from collections.abc import Collection, Sequence

from msgspec import Struct, field

from thinkrate.estimators.records import Tier
from thinkrate.estimators.tiers.fitting import fit_predictor
from thinkrate.estimators.tiers.predictor import TierPredictor
from thinkrate.estimators.tiers.rows import Row, needing_judge
from thinkrate.estimators.tiers.table import Table
from thinkrate.policies.cascade.arms import lone_plays, priced_plays
from thinkrate.policies.cascade.bandit import RouteBandit
from thinkrate.policies.cascade.standing import Options, Standing
from thinkrate.policies.guard.controls import Controls
from thinkrate.policies.guard.losses import MARGINS, Losses
from thinkrate.policies.guard.slices import Slices

FIRST_REVIEW = 40
"""The rows before which there is nothing to fit."""
FREE_TEXT = 0.1
"""The share of a task's replies that must have free text, for a judge to be worth starting afresh for."""
CONVERSATION = 1.5
"""The mean steps from which a task's requests are taken to be conversations."""


class Review(Struct, frozen=True, kw_only=True):
    """All that a review reads. It is a snapshot, so that `run` may take place on another thread."""

    rows: Sequence[Row]
    slots: Sequence[int]
    tiers: Sequence[Tier]
    listed: Collection[int] = ()
    answered: int = 0
    steps: float = 1.0
    controls: Controls = field(default_factory=Controls)
    before: Standing | None = None
    recording: bool = False
    """Whether this is the one look at a recording, which cannot wait for more evidence."""
    predictor: TierPredictor | None = None
    """One to keep, in place of fitting another."""

    def run(self) -> Standing:
        vouched = _judged(self.rows) if self.controls.passed else None
        rows = vouched or self.rows
        table = Table(rows, self.slots, self.tiers, judge=vouched is not None)
        slices = Slices(rows, self.listed, self.answered, self.steps)
        # A conversation that moves between tiers finds each one's cache cold.
        costs = table.cold_costs if self.steps >= CONVERSATION else table.costs
        judged = table.judge and table.free_share > 0.5
        may_judge = bool(self.controls.judge) and not self.controls.failed
        unjudged = may_judge and not table.judge and table.free_share >= FREE_TEXT
        test = Losses.passes if self.recording else Losses.earns
        bandit = RouteBandit(table, slices, test, judged=judged, unjudged=unjudged)
        # Choosing among prose by their looks lost more than it forecast, so each tier goes alone.
        predictor, stops = (TierPredictor({}), {}) if judged else fit_predictor(table, self.predictor)
        lone, streamed = (bandit.score(lone_plays(table, costs, streamed=each)) for each in (False, True))
        scored = [*lone, *bandit.score(priced_plays(table, stops, costs))]
        before = {} if self.before is None else self.before.options
        return Standing(
            predictor=predictor,
            options={
                effort: bandit.options(effort, scored, streamed, before.get(effort, Options()))
                for effort in MARGINS
            },
            rows=len(rows),
            graded=int(table.graded.sum()),
            modelled=table.modelled,
            judged=judged,
            free_text=table.judge,
            accuracy=round(float(table.mean(table.right[:, -1])), 3),
            common=slices.common,
            rare_share=round(slices.rare_share, 4),
        )


def _judged(rows: Sequence[Row]) -> Sequence[Row] | None:
    """The rows since the last whose free text went unjudged, if they are worth losing the rest for."""
    needs = [[row.calls[slot].judged for slot in needing_judge(row)] for row in rows]
    start = max((place + 1 for place, verdicts in enumerate(needs) if None in verdicts), default=0)
    worthwhile = len(rows) - start >= FIRST_REVIEW and sum(map(bool, needs)) >= FREE_TEXT * len(rows)
    return rows[start:] if worthwhile or (not start and any(needs)) else None
