"""What `auto` turns out to run as the wait or accuracy grows dear, cross-validated by question.

python -m benchmarks.choices TRACES...
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.training.run import train
from thinkrate.router.replay.bench import Bench, mean_metrics
from thinkrate.router.replay.datasets import folds, permutations, questions_from
from thinkrate.router.replay.driver import replay

WEIGHTS = {
    "tokens are dear": CostWeights(0.05),
    "the wait is dear": CostWeights(0.01, 0.2),
    "accuracy is dear": CostWeights(0.002, 0.001),
}
FOLDS, REPEATS = 3, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    questions = questions_from(read_traces(parser.parse_args().traces, texts=False))
    pairs = [(train(kept), Bench(held, REPEATS)) for kept, held in folds(questions, FOLDS)]
    for policy, _ in pairs:
        print(policy.card.verdict)
    print(
        f"{'one sample':<18}{mean_metrics(np.concatenate([b.relative(b.race(1, 1, 0)) for _, b in pairs]))}"
    )
    for name, weights in WEIGHTS.items():
        result = mean_metrics(np.concatenate([b.relative(b.play(own.auto(weights))) for own, b in pairs]))
        ran = Counter(
            episode.outcome.strategy
            for policy, bench in pairs
            for episode in replay(policy.auto(weights), permutations(bench.questions, REPEATS))
        )
        print(f"{name:<18}{result}", *(f"{kind} {count / ran.total():.0%}" for kind, count in ran.items()))


if __name__ == "__main__":
    main()
