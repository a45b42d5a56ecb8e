"""Right answers within a deadline as load rises: thinkrate at high effort, beside fixed strategies.

    python -m benchmarks.load TRACES [--queries N] [--slots N] [--loads 0.2,0.5] [--replicas N] [--policy DIR]

The real router, with its default settings, runs on a simulated clock. The engine runs a fixed number of
samples at once and queues the rest, and the router is not told that number. Each strategy gets the same
arrivals and the same recorded samples, and goes through the same queue.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table

from tests.support.simulated import PROMPT, SimulatedEngine, open_site, simulate
from thinkrate.router.files.policies import load_policy
from thinkrate.router.files.traces import read_traces
from thinkrate.router.replay.datasets import questions_from

PACE = 100
OURS = {"effort": "high", "comparable": True}
VOTE = {"strategy": "vote", "samples": 8}
FIXED = {
    "single": {"strategy": "single"},
    "first of 2": {"strategy": "first_finish", "samples": 2},
    "lead 2 in 3": {"strategy": "race", "lead": 2, "samples": 3, "spare": 0},
    "first of 4": {"strategy": "first_finish", "samples": 4},
    "lead 2": {"strategy": "race", "lead": 2, "samples": 16, "spare": 0},
    "lead 2, 1 spare": {"strategy": "race", "lead": 2, "samples": 16, "spare": 1},
    "lead 3": {"strategy": "race", "lead": 3, "samples": 16, "spare": 0},
    "vote 5": {"strategy": "vote", "samples": 5},
    "vote 8": VOTE,
}
HOPELESS = 1.3
"""A strategy of several samples is left out where it needs this many times the engine's capacity."""
WARM_UP = 0.2
"""The share of each run that is left out, while the engine fills."""
LIGHT, LATENCY_QUERIES = 0.02, 1500


class Score(NamedTuple):
    right: float
    """The share of all queries that got a right answer in time."""
    p95: float
    """Of latency, with a refusal counted as the whole deadline."""
    singles: float
    """The mean query's tokens, in typical samples."""


class Trial:
    def __init__(self, options):
        questions, draws = questions_from(read_traces(options.traces, texts=False)), random.Random(0)
        self.options = options
        self.queries, self.rights = [], []
        for question in draws.choices(questions, k=options.queries):
            # Answers go out as the numbers of their groups, so that no algebra runs on the simulated clock.
            samples = [
                (group, max(1, sample.tokens))
                for group, sample in zip(question.groups, question.record.samples, strict=True)
            ]
            self.queries.append(
                (draws.sample(samples, min(40, len(samples))), question.record.prompt or PROMPT)
            )
            self.rights.append(str(question.right) if question.right is not None else "")
        seconds = [tokens / PACE for samples, _ in self.queries for _, tokens in samples]
        self.typical = PACE * fmean(seconds)
        self.full_rate = options.slots / fmean(seconds)
        self.deadline = options.deadline * float(np.percentile(seconds, 95))

    def serve(self, options, load, count=None, replicas=1, **scaling):
        async def main():
            engine = SimulatedEngine(self.options.slots, PACE, chunk=round(self.typical / 4))
            async with open_site(engine, replicas, self.options.policy, **scaling) as site:
                return await site.offer(self.queries[:count], load * self.full_rate, options)

        return simulate(main())

    def run(self, options, load, count=None):
        served = self.serve(options | {"deadline": self.deadline}, load, count, self.options.replicas)
        first = int(WARM_UP * len(served))
        served, rights = served[first:], self.rights[first : len(served)]
        right = fmean(one.answer == answer for one, answer in zip(served, rights, strict=True))
        seconds = [one.seconds if one.status == 200 else self.deadline for one in served]
        singles = fmean(one.tokens for one in served) / self.typical
        return Score(right, float(np.percentile(seconds, 95)), singles)

    def carried(self, options, limit, low, high):
        """The load, between two others, at which p95 latency passes a limit."""
        for _ in range(4):
            middle = (low * high) ** 0.5
            low, high = (
                (middle, high) if self.run(options, middle, LATENCY_QUERIES).p95 <= limit else (low, middle)
            )
        return low, high


def accuracy_table(trial, loads):
    table = Table("Load", "thinkrate", "Tokens", "p95 s", "Best fixed", "Right", "Lead", "Single")
    needs = {name: trial.run(options, LIGHT, 300).singles for name, options in FIXED.items()}
    for load in loads:
        ours = trial.run(OURS, load)
        rivals = [name for name in FIXED if name == "single" or needs[name] * load < HOPELESS]
        fixed = {name: trial.run(FIXED[name], load).right for name in rivals}
        best = max(fixed, key=fixed.get)
        own = f"{load:g}", f"{ours.right:.1%}", f"{ours.singles:.1f}", f"{ours.p95:.0f}"
        lead = f"{100 * (ours.right - fixed[best]):+.1f}"
        table.add_row(*own, best, f"{fixed[best]:.1%}", lead, f"{fixed['single']:.1%}")
    return table


def spend_lines(trial):
    """On three replicas, with the engine far from full, so that only the limit binds."""
    load, medium, typical = 0.1, {"comparable": True}, trial.typical

    def mean(**scaling):
        return fmean(one.tokens for one in trial.serve(medium, load, 2000, 3, **scaling)) / typical

    yield f"Medium effort spends {mean():.2f} single samples a query."
    for singles in (1.5, 4):
        error = mean(mean_tokens=singles * typical) / singles - 1
        yield f"--mean-tokens at {singles} single samples is off by {error:+.1%}."
    limit = 2 * typical * load * trial.full_rate * 60
    served = trial.serve(OURS, load, 2000, 3, tokens_per_minute=limit)
    error = sum(one.tokens for one in served) / (served[-1].began / 60) / limit - 1
    refused = fmean(one.status == 429 for one in served)
    yield f"--tokens-per-minute at 2 single samples is off by {error:+.1%}, and refuses {refused:.1%}."


def latency_lines(trial):
    edges = {}
    for name, options, low, high in (("thinkrate", OURS, 0.5, 1.5), ("A vote of 8", VOTE, 0.08, 0.24)):
        light = trial.run(options, LIGHT, 500).p95
        low, high = edges[name] = trial.carried(options, min(2 * light, 0.999 * trial.deadline), low, high)
        yield (
            f"{name}: p95 is {light:.0f} s at a light load. It has doubled, or is at the deadline, "
            f"from a load between {low:.2f} and {high:.2f}."
        )
    yield f"thinkrate carries at least {edges['thinkrate'][0] / edges['A vote of 8'][1]:.1f} times the load."


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--queries", type=int, default=4000)
    parser.add_argument("--slots", type=int, default=128)
    parser.add_argument("--loads", default="0.2,0.4,0.6,0.8,1.0,1.5")
    parser.add_argument("--deadline", type=float, default=3, help="in multiples of one sample's p95")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--policy", type=Path)
    options = parser.parse_args()
    trial, console = Trial(options), Console()
    console.print(f"{options.queries} queries a run, {options.slots} slots, deadline {trial.deadline:.0f} s.")
    console.print(f"Policy {load_policy(options.policy).version}.")
    console.print(accuracy_table(trial, sorted(map(float, options.loads.split(",")))))
    for line in (*latency_lines(trial), *spend_lines(trial)):
        console.print(line)


if __name__ == "__main__":
    main()
