"""What the bandit gains over the frozen policy, where that policy is right and where it is wrong.

    python -m benchmarks.regret [--workloads FOLDER] [--seeds 10] [--ablate]

A figure is accuracy less the price of tokens and waiting, in points, on the mean request of a stream of
10,000 with a reward on a fifth, beside what the best arm in hindsight gains. `--ablate` takes out each
mechanism in turn. It needs `dates`, and uses the other workloads of one model that the folder has.
"""

import argparse
import math
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

from benchmarks import workload
from benchmarks.sets import EVERYDAY, MODELS
from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.bandit.arms import Arm, arms_from
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.files.policies import load_policy
from thinkrate.router.offline.simulation.arm_table import ArmTable, Runs
from thinkrate.router.offline.simulation.run import Conditions, mean_and_margin, simulate, stream
from thinkrate.router.replay.datasets import questions_from

QUESTIONS, REPEATS, DEPTH, REQUESTS = 400, 8, 40, 10_000
POLICY, ARMS = load_policy(None), arms_from()
SETTINGS = {
    "medium": POLICY.efforts["medium"],
    "price 0.01": CostWeights(0.01),
    "high": POLICY.efforts["high"],
}
ABLATED = "price 0.01"
"""Under the default effort's ceiling the arms differ too little to tell mechanisms apart."""
ABLATIONS = {
    "agreement's worth, from feedback": {"posterior.CONTEST_NOISE": 1e9},
    "each arm's agreement": {"posterior.GAIN_NOISE": 1e9},
    "rewards, arm against arm": {"posterior.REWARD_NOISE": 1e9},
    "a prior that gives way": {"posterior.SURPRISE": 1e9},
    "caution": {"selection.CAUTION": 0},
    "the bound on exploring's cost": {"selection.EXPLORE_COST": 1},
    "forgetting": {"history.DECAY": 1},
    "noticing a change": {"history.CHANGE": math.inf},
}

Streams = dict[str, list[ArmTable]]


class Stingy(ArmTable):
    """A policy that expects a quarter of the gain that there is."""

    def runs(self, arm: Arm, weights: CostWeights) -> Runs:
        return super().runs(replace(arm, times=4 * arm.times), weights)


def record(question: workload.Question) -> Record:
    """Each sample's `key` stands for its answer, so that reading plays no part."""
    samples = [
        Sample(own.tokens, "right" if own.right else None if own.key is None else f"wrong {own.key}")
        for own in question.samples[:DEPTH]
    ]
    return Record(question.id, samples, prompt=question.request["messages"][-1]["content"], answer="right")


def misleading(records: Sequence[Record]) -> list[Record]:
    """The right answer is any of those given, however few gave it, so that votes cannot help."""
    rng = Random(0)
    return [
        replace(
            record, answer=rng.choice(sorted({s.answer for s in record.samples if s.answer}) or ["right"])
        )
        for record in records
    ]


def cases(folder: Path) -> dict[str, Streams]:
    found = {}
    for name in (*MODELS, *EVERYDAY):
        if name == "dates" or workload.files_of(name, folder):
            questions = workload.read(workload.find(name, folder)).questions
            found[name] = list(map(record, Random(0).sample(questions, min(QUESTIONS, len(questions)))))
    tables = {name: ArmTable(questions_from(own), POLICY, REPEATS) for name, own in found.items()}
    wrong = {
        name: ArmTable(questions_from(misleading(found[name])), POLICY, REPEATS)
        for name in ("dates", "phi-4-reasoning")
        if name in found
    }
    stingy = {
        name: Stingy(tables[name].questions, POLICY, REPEATS)
        for name in ("exams", "gpt-4o-mini", "dates")
        if name in found
    }
    return {
        "As recorded": {name: [table] for name, table in tables.items()},
        "Votes cannot help": {name: [table] for name, table in wrong.items()},
        "The policy buys too little": {name: [table] for name, table in stingy.items()},
        "Votes stop helping": {"dates": [tables["dates"], wrong["dates"]]},
        "Votes start helping": {"dates": [wrong["dates"], tables["dates"]]},
    }


def leads(table: ArmTable, weights: CostWeights) -> np.ndarray:
    utilities = np.array([table.utility(arm, weights).mean() for arm in ARMS])
    return utilities - utilities[0]


def gains(tables: Sequence[ArmTable], weights: CostWeights, seeds: int) -> np.ndarray:
    """By seed. A stream that changes is twice as long, and only what follows the change is scored."""
    conditions, found = Conditions(requests=REQUESTS * len(tables)), []
    for seed in range(seeds):
        luck = zlib.crc32(repr((tables[-1].questions[0].record.id, weights.price, seed)).encode()) // 2
        phases = stream(tables, conditions, luck)
        shares = simulate(phases, ARMS, weights, conditions, luck).shares[-REQUESTS:]
        found.append(100 * (shares @ leads(tables[-1], weights)).mean())
    return np.array(found)


def shown(values: np.ndarray) -> str:
    mean, margin = mean_and_margin(values)
    return f"{mean:+.2f}" + ("" if margin is None else f" ± {margin:.2f}")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def summary(name: str, kinds: dict[str, Streams], seeds: int) -> None:
    cells = [
        np.mean([gains(tables, SETTINGS[ABLATED], seeds) for tables in streams.values()], axis=0)
        for streams in kinds.values()
    ]
    row(name, *map(shown, cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    workload.add_folder_option(parser)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--ablate", action="store_true")
    given = parser.parse_args()
    kinds = cases(given.folder)
    header("Case", "Workload", *SETTINGS)
    for kind, streams in kinds.items():
        for name, tables in streams.items():
            cells = (
                f"{shown(gains(tables, at, given.seeds))} of {100 * leads(tables[-1], at).max():.2f}"
                for at in SETTINGS.values()
            )
            row(kind, name, *cells)
    if given.ablate:
        header(f"At {ABLATED}", *kinds)
        summary("thinkrate", kinds, given.seeds)
    for name, constants in ABLATIONS.items() if given.ablate else ():
        with ExitStack() as stack:
            for constant, value in constants.items():
                stack.enter_context(patch(f"thinkrate.policies.bandit.{constant}", value))
            summary(f"Without {name}", kinds, given.seeds)


if __name__ == "__main__":
    main()
