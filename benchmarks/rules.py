"""What `auto` loses when each constant of its rules is taken out, by replay.

    python -m benchmarks.rules FILES... [--policy FOLDER]

FILES are gzipped traces, or recorded traffic as `training.shipped` reads it. Each model's traces are one
workload, and so is each file of traffic. A figure is the change in points of accuracy, net of what tokens and
the wait cost, averaged over several prices. `training.shipped --without` makes a policy that has not seen a
workload.
"""

import argparse
import gzip
import json
import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev
from unittest.mock import patch

from thinkrate.policies.auto import rules
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import load_policy
from thinkrate.router.files.traces import read_traces
from thinkrate.router.replay.bench import Bench, mean_metrics, rare_collections
from thinkrate.router.replay.datasets import Question, questions_from
from training.shipped import traffic_traces

REMOVED = {"DEPTH_DISCOUNT": 0, "LEAD_DISCOUNT": 0, "NEEDED": 0, "SPARE": 0, "PROGRESS": 0, "RETRY": 0}
WEIGHTS = [
    CostWeights(0.005),
    CostWeights(0.003, 0.0045),
    CostWeights(0.0003, 0.0015),
    CostWeights(0.01, 0.02),
]


def workloads(paths: list[Path]) -> dict[str, list[Question]]:
    found = defaultdict(list)
    for path in paths:
        with gzip.open(path, "rt") as lines:
            is_traffic = "tiers" in json.loads(next(lines))
        for trace in traffic_traces(path) if is_traffic else read_traces([path], texts=False):
            found[str(trace.dataset if is_traffic else trace.model)].append(trace)
    return {name: questions_from(traces) for name, traces in found.items()}


def worth(policy: Policy, bench: Bench) -> float:
    return 100 * fmean(mean_metrics(bench.relative(bench.play(policy.auto(w)))).worth(w) for w in WEIGHTS)


@rare_collections()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--policy", type=Path)
    parser.add_argument("--episodes", type=int, default=8000, help="of each workload, at each price")
    args = parser.parse_args()
    policy = load_policy(args.policy)
    benches = {n: Bench(own, math.ceil(args.episodes / len(own))) for n, own in workloads(args.files).items()}
    whole = [worth(policy, bench) for bench in benches.values()]
    print(f"{'Without':<16}", *(f"{name[:11]:>11}" for name in benches), f"{'mean':>8}")
    for name, value in REMOVED.items():
        with patch.object(rules, name, value):
            changes = [worth(policy, bench) - own for bench, own in zip(benches.values(), whole, strict=True)]
        error = f" ± {stdev(changes) / math.sqrt(len(changes)):.2f}" if len(changes) > 1 else ""
        print(
            f"{name:<16}", *(f"{c:>+11.2f}" for c in changes), f"{fmean(changes):>+8.2f}{error}", flush=True
        )


if __name__ == "__main__":
    main()
