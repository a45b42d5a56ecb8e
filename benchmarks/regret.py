"""What the bandit gains over the frozen policy, where that policy is right and where it is wrong.

    python benchmarks/regret.py VOTES_FOLDER TRAFFIC_FOLDER [--seeds 10] [--ablate] [--stock]

A figure is accuracy less the price of tokens and waiting, in points, on the mean request of a stream of
10,000 with a reward on a fifth, beside what the best arm in hindsight gains. `--ablate` takes out each
mechanism in turn. `--stock` adds other bandits, and needs `pip install mabwiser vowpalwabbit`.
"""

import argparse
import gzip
import itertools
import json
import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.bandit.arms import Arm, arms_from
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.files.policies import load_policy
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.simulation.arm_table import ArmTable, Runs
from thinkrate.router.offline.simulation.run import Conditions, Phase, mean_and_margin, simulate, stream
from thinkrate.router.replay.datasets import questions_from

MODELS = ("gpt-oss-20b", "gpt-4o-mini", "nemotron-nano-9b-v2", "phi-4-reasoning")
EVERYDAY = ("exams", "dates", "judge")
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
Learner = Callable[[Sequence[Phase], CostWeights, Conditions, int], np.ndarray]


class Stingy(ArmTable):
    """A policy that expects a quarter of the gain that there is."""

    def runs(self, arm: Arm, weights: CostWeights) -> Runs:
        return super().runs(replace(arm, times=4 * arm.times), weights)


def everyday(path: Path) -> list[Record]:
    """Each sample's `key` stands for its answer, so that reading plays no part."""
    with gzip.open(path) as file:
        lines = [json.loads(line) for line in itertools.islice(file, 1, None)]

    def sample(own: dict, keys: dict[str, int]) -> Sample:
        number = 0 if own["right"] else keys.setdefault(str(own.get("key")), len(keys) + 1)
        return Sample(round(len(own["text"]) / 3.7), None if own.get("key") is None else str(number))

    return [
        Record(
            str(line["id"]),
            [sample(own, keys) for own in line["samples"]],
            prompt=line["request"]["messages"][-1]["content"],
            answer="0",
        )
        for line in lines
        for keys in [{}]
    ]


def misleading(records: Sequence[Record]) -> list[Record]:
    """The right answer is any of those given, however few gave it, so that votes cannot help."""
    rng = Random(0)
    return [
        replace(record, answer=rng.choice(sorted({s.answer for s in record.samples if s.answer}) or ["0"]))
        for record in records
    ]


def workloads(votes: Path, traffic: Path) -> dict[str, Streams]:
    found = {model: list(read_traces(sorted(votes.glob(f"*.{model}.jsonl.gz")))) for model in MODELS}
    found |= {name: everyday(traffic / f"{name}.jsonl.gz") for name in EVERYDAY}
    found = {
        name: [replace(r, samples=r.samples[:DEPTH]) for r in Random(0).sample(own, min(QUESTIONS, len(own)))]
        for name, own in found.items()
    }
    tables = {name: ArmTable(questions_from(own), POLICY, REPEATS) for name, own in found.items()}
    wrong = {
        name: ArmTable(questions_from(misleading(found[name])), POLICY, REPEATS)
        for name in ("dates", MODELS[3])
    }
    stingy = {name: Stingy(tables[name].questions, POLICY, REPEATS) for name in ("exams", MODELS[1])}
    return {
        "As recorded": {name: [table] for name, table in tables.items()},
        "Votes cannot help": {name: [table] for name, table in wrong.items()},
        "The policy buys too little": {name: [table] for name, table in stingy.items()},
        "Votes stop helping": {"dates": [tables["dates"], wrong["dates"]]},
        "Votes start helping": {"dates": [wrong["dates"], tables["dates"]]},
    }


def ours(phases: Sequence[Phase], weights: CostWeights, conditions: Conditions, seed: int) -> np.ndarray:
    return simulate(phases, ARMS, weights, conditions, seed).shares


def leads(table: ArmTable, weights: CostWeights) -> np.ndarray:
    utilities = np.array([table.utility(arm, weights).mean() for arm in ARMS])
    return utilities - utilities[0]


def gains(learner: Learner, tables: Sequence[ArmTable], weights: CostWeights, seeds: int) -> np.ndarray:
    """By seed. A stream that changes is twice as long, and only what follows the change is scored."""
    conditions, found = Conditions(requests=REQUESTS * len(tables)), []
    for seed in range(seeds):
        luck = zlib.crc32(repr((tables[-1].questions[0].record.id, weights.price, seed)).encode()) // 2
        phases = stream(tables, conditions, luck)
        shares = learner(phases, weights, conditions, luck)[-REQUESTS:]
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


def summary(name: str, learner: Learner, kinds: dict[str, Streams], seeds: int) -> None:
    cells = [
        np.mean([gains(learner, tables, SETTINGS[ABLATED], seeds) for tables in streams.values()], axis=0)
        for streams in kinds.values()
    ]
    row(name, *map(shown, cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("votes", type=Path)
    parser.add_argument("traffic", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--stock", action="store_true")
    given = parser.parse_args()
    kinds = workloads(given.votes, given.traffic)
    header("Case", "Workload", *SETTINGS)
    for kind, streams in kinds.items():
        for name, tables in streams.items():
            cells = (
                f"{shown(gains(ours, tables, at, given.seeds))} of {100 * leads(tables[-1], at).max():.2f}"
                for at in SETTINGS.values()
            )
            row(kind, name, *cells)
    if given.ablate or given.stock:
        header(f"At {ABLATED}", *kinds)
        summary("thinkrate", ours, kinds, given.seeds)
    for name, constants in ABLATIONS.items() if given.ablate else ():
        with ExitStack() as stack:
            for constant, value in constants.items():
                stack.enter_context(patch(f"thinkrate.policies.bandit.{constant}", value))
            summary(f"Without {name}", ours, kinds, given.seeds)
    if given.stock:
        from stock_bandits import STOCK, learner_for

        for name, make in STOCK.items():
            summary(name, learner_for(make, ARMS), kinds, given.seeds)


if __name__ == "__main__":
    main()
