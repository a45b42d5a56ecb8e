"""How many times fewer tokens `auto` needs than fixed strategies, on one model's recorded samples.

    python -m benchmarks.savings FOLDER MODEL [--policy own|shipped|others]

FOLDER holds traces named like `aime.MODEL.jsonl.gz`, with 40 or more samples a question.
`own` is `thinkrate evaluate --folds 5`. `others` trains as the shipped policy is, but without MODEL
and without the questions scored.
"""

import argparse
import itertools
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from thinkrate.policies.policy import DEPTH, Policy
from thinkrate.router.files.policies import load_policy
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.evaluation.run import Protocol, evaluate
from thinkrate.router.offline.training.run import train
from thinkrate.router.replay.bench import ACCURACY, TOKENS, WAIT, Bench
from thinkrate.router.replay.datasets import Question, folds, questions_from
from training.shipped import licensed

SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, DEPTH)
RACES = [r for r in itertools.product((1, 2, 3, 4, 6), SIZES, (0, 1, 2, 4)) if r[0] + r[2] <= r[1]]
LEVELS = (0.5, 0.7, 0.85)
"""Shares of the accuracy between one sample and the deepest vote."""
TOLERANCE, SLOWER = 0.002, 1.01


def scored(folder: Path, own: list[Question], kind: str) -> Iterator[tuple[Policy | None, list[Question]]]:
    """Each policy to score, with its questions. None stands for cross-validation."""
    if kind != "others":
        yield (load_policy(None) if kind == "shipped" else None), own
        return
    paths = [path for path in licensed(folder) if own[0].model not in path.name]
    others = questions_from(read_traces(paths, texts=False))
    for _, held in folds(own, 3):
        unseen = {(question.dataset, question.record.id) for question in held}
        yield train([q for q in others if (q.dataset, q.record.id) not in unseen]), held


def tokens_for(points: np.ndarray, accuracy: float, wait: float = np.inf) -> float:
    """The fewest tokens of a mix of two (accuracy, tokens, wait) points that is as accurate and as quick."""
    share = np.linspace(0, 1, 101)[:, None, None, None]
    mixes = (share * points[:, None] + (1 - share) * points).reshape(-1, 3)
    return float(mixes[(mixes[:, 0] >= accuracy) & (mixes[:, 2] <= wait), 1].min(initial=np.inf))


def savings(auto: np.ndarray, questions: list[Question], repeats: int) -> dict[str, float]:
    bench = Bench(questions, repeats)

    def point(*shape: int, wait: bool = False) -> np.ndarray:
        return bench.race(*shape, wait=wait).mean(axis=(0, 1))[[ACCURACY, TOKENS, WAIT]]

    votes = np.array([point(size + 1, size, 0, wait=True) for size in SIZES])
    races = np.array([*votes, *(point(*shape) for shape in RACES)])
    found = {"one sample": votes[0, 0], "vote of 40": votes[-1, 0]}
    for size in (8, DEPTH):
        accuracy, tokens, wait = votes[SIZES.index(size)]
        found[f"against a vote of {size}"] = tokens / tokens_for(auto, accuracy - TOLERANCE, wait * SLOWER)
    levels = votes[0, 0] + np.array(LEVELS) * (votes[-1, 0] - votes[0, 0])
    waits = np.interp([tokens_for(votes, level) for level in levels], votes[:, 1], votes[:, 2]) * SLOWER
    for name, limits in (("against tuned races", [np.inf] * 3), ("the same, no slower", waits)):
        ratios = [
            tokens_for(races, *pair) / tokens_for(auto, *pair) for pair in zip(levels, limits, strict=True)
        ]
        found[name] = geometric_mean(ratios) if all(ratios) else 0.0
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("--policy", choices=("own", "shipped", "others"), default="own")
    parser.add_argument("--repeats", type=int, default=64)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--episodes", type=Path, help="write every episode here, as `evaluate` does")
    args = parser.parse_args()
    own = questions_from(read_traces(sorted(args.folder.glob(f"*.{args.model}.jsonl.gz")), texts=False))
    sums: dict[str, np.ndarray] = {}
    with args.episodes.open("wb") if args.episodes else nullcontext() as episodes:
        for policy, held in scored(args.folder, own, args.policy):
            protocol = Protocol(
                folds=None if policy else 5, repeats=args.repeats, workers=args.workers, sweep=True
            )
            curves = evaluate(held, policy, protocol, train=train, episodes=episodes).slices[0].curves
            for p in next(curve for curve in curves if curve.strategy == "auto").points:
                part = np.array([p.accuracy.value, p.tokens.value, p.wait.value]) * len(held) / len(own)
                sums[p.setting] = sums.get(p.setting, 0) + part
    for setting, (accuracy, tokens, wait) in sums.items():
        print(f"{setting:<36}{accuracy:>8.2%}{tokens:>9,.0f} tokens{wait:>9,.0f} waited", flush=True)
    for name, value in savings(np.array(list(sums.values())), own, args.repeats).items():
        print(f"{name:<36}{value:>8.3f}")


if __name__ == "__main__":
    main()
