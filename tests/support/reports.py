"""A cascade's traffic as the log would have it, beside the truth that a report should come to."""

import itertools
import time
from random import Random

from tests.support.billing import LARGE, SMALL
from tests.support.outcomes import batch_of, episode
from thinkrate.estimators.records import Sample
from thinkrate.router.outcomes.entries import Audit, CallCost

NUMBERS = itertools.count()


def cascade_request(*calls, prompt=200, **fields):
    """Each call is a tier, an answer and a length. The reply is the last call's, unless `chosen` is given."""
    samples = [Sample(tokens, answer, tier=tier.name) for tier, answer, tokens in calls]
    costs = [CallCost(tier.cost(prompt, tokens), prompt) for tier, _, tokens in calls]
    chosen = fields.pop("chosen", len(calls) - 1)
    usual = {
        "task": "tickets",
        "requested": "auto",
        "effort": "medium",
        "unit": "money",
        "audit_chance": 0.02,
    }
    usual |= {"tier": samples[chosen].tier, "chosen": chosen, "costs": costs, "prompt_tokens": prompt}
    usual |= {"cost": sum(each.cost for each in costs), "prompt_guess": LARGE.cost(0.8 * prompt, 0)}
    for (tier, *_), cost in zip(calls, costs, strict=True):
        if tier is LARGE:
            usual |= {"reference_cost": cost.cost, "reference_prompt_cost": LARGE.cost(prompt, 0)}
    return episode(f"request-{next(NUMBERS)}", "main", samples, [SMALL, LARGE], **usual | fields)


class CascadeTraffic:
    def __init__(self, seed=0):
        self.rng, self.episodes, self.audits = Random(seed), [], []
        self.billed = self.unrouted = self.changed = 0

    def send(self, count, chance, *, cheap=True, wrong=0.0, **fields):
        """Answered by the cheap tier or by the reference, and audited by the other."""
        rng = self.rng
        for _ in range(count):
            prompt, differs = rng.randrange(100, 400), rng.random() < wrong
            small = SMALL, "other" if differs else "right", (short := round(rng.lognormvariate(4, 0.5)))
            large = LARGE, "right", (long := round((20 + short) * rng.lognormvariate(0, 0.3)))
            logged = cascade_request(small if cheap else large, prompt=prompt, audit_chance=chance, **fields)
            self.episodes.append(logged)
            self.billed += logged.cost
            self.unrouted += LARGE.cost(prompt, long)
            self.changed += differs and cheap
            if rng.random() >= chance:
                continue
            tier, _, tokens = large if cheap else small
            audit = Audit(id=logged.record.id, tokens=tokens, cost=tier.cost(prompt, tokens))
            if cheap:
                audit.changed, audit.reference_prompt_cost = differs, LARGE.cost(prompt, 0)
                audit.reference_reply_cost = LARGE.cost(0, long)
            elif not differs:
                audit.cheap_tokens = short
            self.audits.append(audit)
            self.billed += audit.cost
        return self

    def batch(self):
        return batch_of(*self.episodes, audits=self.audits)


def ago(seconds):
    return time.time() - seconds
