"""The bandit's regret beside stock bandits' and the frozen policy's, as the tables of docs/bandit.md.

    pip install mabwiser vowpalwabbit
    python benchmarks/regret.py VOTES_FOLDER [--seeds 10] [--first-seed 0]

The questions are split in two. A policy is trained on each half, and streams draw from the other.
"""

import argparse
import itertools
import time
import timeit
import zlib
from collections import defaultdict
from collections.abc import Sequence
from random import Random

import numpy as np
from msgspec.structs import replace
from stock_bandits import STOCK, Start, play

from thinkrate.policies.bandit.arms import arms_from
from thinkrate.policies.bandit.selection import Bandit
from thinkrate.policies.cost_weights import EFFORTS, CostWeights
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.simulation.arm_table import ArmTable
from thinkrate.router.offline.simulation.run import (
    MODEL,
    Conditions,
    mean_and_margin,
    regrets,
    simulate,
    stream,
)
from thinkrate.router.offline.training.run import train
from thinkrate.router.replay.datasets import Question, folds, questions_from, typical_lengths, with_typical

UNSEEN = "gpt-4o-mini"
"""Like the policy that ships, the starting policies are trained without this model."""
WORKLOADS = ("gpt-oss-20b", UNSEEN, "nemotron-nano-9b-v2", "phi-4-reasoning")
SUBJECTS = ("aime", "gpqa")
KNOBS = (CostWeights(0.005), CostWeights(0.01), CostWeights(0.02))
REPEATS = 16
ARMS = arms_from()
FEEDBACK = Conditions()
OURS = {"thinkrate": FEEDBACK, "thinkrate, also auditing 0.5%": replace(FEEDBACK, audits=0.005)}
FROZEN = "Frozen policy"
RIGHT, WRONG = 0.1, 1.0
"""Points of regret within which the starting policy counts as right, and past which as plainly wrong."""
RECOVERED = slice(7_000, 8_000)
"""The last 1,000 of the 3,000 requests after the change."""

Tables = Sequence[dict[str, ArmTable]]


def tables_from(questions: Sequence[Question]) -> Tables:
    halves = []
    for kept, held in folds(questions, 2):
        policy = train([q for q in kept if q.model != UNSEEN])
        print(policy.card.verdict, end="\n\n", flush=True)
        workloads = {model: [q for q in held if q.model == model] for model in WORKLOADS}
        for model, subject in itertools.product(WORKLOADS, SUBJECTS):
            if own := [q for q in workloads[model] if q.dataset == subject]:
                lengths = typical_lengths(q for q in kept if q.dataset == subject)
                workloads[f"{model} {subject}"] = with_typical(own, lengths)
        halves.append({name: ArmTable(own, policy, REPEATS) for name, own in workloads.items()})
    return halves


def regret(
    tables: Sequence[ArmTable], weights: CostWeights, luck: int, everyone: bool
) -> dict[str, np.ndarray]:
    """Each learner's regret on one stream, by request, in points."""
    found, phases = {}, stream(tables, FEEDBACK, luck)
    lost = 100 * regrets(phases, ARMS, weights)
    for name in OURS if everyone else ["thinkrate"]:
        run = simulate(stream(tables, OURS[name], luck), ARMS, weights, OURS[name], luck)
        found[name] = (run.shares * lost).sum(axis=1) + 100 * run.audit_cost
    found[FROZEN] = lost[:, 0]
    for informed, name in itertools.product((False, True), STOCK if everyone else ()):
        shares = play(
            STOCK[name](Start(phases[0], ARMS, weights, informed), luck), phases[0], ARMS, weights, luck
        )
        found[name + ", from our prior" * informed] = (shares * lost).sum(axis=1)
    return found


def measured(
    tables: Tables,
    streams: Sequence[Sequence[str]],
    sweep: Sequence[CostWeights],
    seeds: range,
    part: slice = slice(None),
    everyone: bool = False,
) -> dict[str, np.ndarray]:
    """Each learner's mean regret by stream, knob and seed."""
    found = defaultdict(list)
    for names, weights, seed in itertools.product(streams, sweep, seeds):
        luck = zlib.crc32(repr((names, weights.price, seed)).encode()) // 2
        for name, each in regret([tables[seed % 2][name] for name in names], weights, luck, everyone).items():
            found[name].append(each[part].mean())
    return {name: np.reshape(each, (len(streams), len(sweep), -1)) for name, each in found.items()}


def shown(values: np.ndarray) -> str:
    return "{:.2f} ± {:.2f}".format(*mean_and_margin(values))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = (f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    print(*lines, "", sep="\n", flush=True)


def by_learner(found: dict[str, np.ndarray]) -> None:
    rows = [
        [name, shown(each.mean(axis=(0, 1))), *(f"{value:.2f}" for value in each.mean(axis=(1, 2)))]
        for name, each in found.items()
    ]
    table(["Learner", "Mean regret", *WORKLOADS], rows)


def steady(tables: Tables, seeds: range) -> None:
    found = measured(tables, [[model] for model in WORKLOADS], KNOBS, seeds, everyone=True)
    by_learner(found)
    rival, right = min(STOCK, key=lambda name: found[name].mean()), found[FROZEN] <= RIGHT
    for name in OURS:
        ratio = found[name].mean(axis=(0, 1)) / found[rival].mean(axis=(0, 1))
        cost = (found[name] - found[FROZEN])[right]
        print(
            f"{name}: {shown(ratio)} of {rival}'s regret. On the {right.sum()} streams where the policy is"
            f" already right, learning costs {shown(cost)} points, and at worst {cost.max():.2f}.\n"
        )


def default_effort(tables: Tables, seeds: range) -> None:
    print("At effort medium:\n")
    by_learner(measured(tables, [[model] for model in WORKLOADS], [EFFORTS["medium"]], seeds))


def drifting(tables: Tables, seeds: range) -> None:
    kinds = {"Another model": list(itertools.pairwise([*WORKLOADS, WORKLOADS[0]]))}
    for subject in SUBJECTS:
        kinds[f"Only {subject.upper()}"] = [(m, f"{m} {subject}") for m in WORKLOADS if m != UNSEEN]
    found = {kind: measured(tables, changes, KNOBS, seeds, RECOVERED) for kind, changes in kinds.items()}

    def row(label: str, streams: int, frozen: np.ndarray, ours: np.ndarray) -> list[str]:
        won = frozen - ours
        return [label, str(streams), shown(frozen), shown(won), f"{won.mean() / frozen.mean():.0%}"]

    rows = [
        row(kind, each[FROZEN].size, each[FROZEN].mean(axis=(0, 1)), each["thinkrate"].mean(axis=(0, 1)))
        for kind, each in found.items()
    ]
    frozen, ours = (
        np.concatenate([each[n].ravel() for each in found.values()]) for n in (FROZEN, "thinkrate")
    )
    if (wrong := frozen >= WRONG).sum() > 1:
        rows.append(row("Any that costs a point or more", wrong.sum(), frozen[wrong], ours[wrong]))
    table(["Change", "Streams", "Frozen policy loses", "Won back", "Share"], rows)


def costs(traffic: ArmTable) -> None:
    weights, rng, conditions = KNOBS[1], Random(0), replace(FEEDBACK, audits=0.005)
    learned, rows = simulate(stream([traffic], conditions, 0), ARMS, weights, conditions, 0).state, []
    for count in (1, 10):
        state = {f"{key}{model}": value for key, value in learned.items() for model in range(count)}
        bandit = Bandit(traffic.policy, ARMS, state)
        for model in bandit.models:
            bandit.choose(model, 0.1, weights, rng, 40)
        draw = cpu_seconds(lambda b=bandit: b.choose(f"{MODEL}0", 0.1, weights, rng, 40), 10_000)
        rebuild = cpu_seconds(lambda b=bandit, s=state: b.updated(s), 10)
        rows.append([str(count), f"{len(state):,}", f"{1e6 * draw:.0f} µs", f"{1e3 * rebuild:.0f} ms"])
    table(["Models", "Numbers in the state", "A draw", "A rebuild"], rows)


def cpu_seconds(work, number: int) -> float:
    return timeit.timeit(work, timer=time.process_time, number=number) / number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("votes")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    tables = tables_from(questions_from(read_traces([options.votes])))
    for measure in (steady, drifting, default_effort):
        measure(tables, range(options.first_seed, options.first_seed + options.seeds))
    costs(tables[0][WORKLOADS[0]])


if __name__ == "__main__":
    main()
