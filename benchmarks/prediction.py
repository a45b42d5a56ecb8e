"""Whether `thinkrate evaluate` predicts what `thinkrate serve` then does.

    python -m benchmarks.prediction dates
    python -m benchmarks.prediction cascade-gsm8k cascade-math --train --setting "effort low"

`thinkrate record` turns a workload into traces, which are evaluated, and the trial then serves it. The exit
status is 1 if a prediction is out by more than a point, or by more than a tenth of the cost.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path
from statistics import fmean

from benchmarks.tables import table
from benchmarks.trial.baselines import Score, mean
from benchmarks.trial.command import Thinkrate, new_router
from benchmarks.trial.engine import Engine
from benchmarks.trial.figures import figures
from benchmarks.trial.options import Options
from benchmarks.trial.run import MOST_SAMPLES, run, splits_of
from benchmarks.workload import Json, Question, Workload, add_folder_option, find, read

EFFORTS = ["effort low", "effort medium", "effort high"]
MATCHES = ["match vote:8", "match vote:40"]
POINTS, COST = 1.0, 0.1


async def predicted(workload: Workload, settings: list[str], options: Options) -> list[Score]:
    """For each setting. A trained policy has seen just what the trial's has."""
    given = [word for setting in settings for word in f"--{setting}".split()] + ["--repeats", options.passes]
    if not workload.is_cascade:
        prompt, completion = workload.tiers[workload.reference]
        given += ["--prompt-price", prompt, "--completion-price", completion]
    points = []
    async with Engine(workload).running() as engine:
        for seen, scored in splits_of(workload, options):
            with new_router(engine) as router:
                policy = ["--policy", await router.train(seen, labels=True)] if seen else []
                points += await evaluated(router, scored, [*given, *policy])

    def score(setting: str) -> Score:
        own = [point for point in points if point["setting"] == setting]
        cost = sum(point["cost"]["value"] for point in own) / sum(point["single"] for point in own)
        return Score(cost, 100 * fmean(point["accuracy"]["value"] for point in own))

    return [score(setting) for setting in settings]


async def evaluated(router: Thinkrate, questions: list[Question], given: list[object]) -> list[Json]:
    """The policy's points, each with the cost of one sample of the reference."""
    traces = await router.record(questions, "scored.jsonl", labels=True, most=MOST_SAMPLES)
    grade_alike(traces, questions)
    await router.run("evaluate", traces, "--json", "evaluation.json", *given)
    whole = json.loads((router.folder / "evaluation.json").read_text())["slices"][0]
    curves = {curve["strategy"]: curve["points"] for curve in whole["curves"]}
    return [point | {"single": curves["single"][0]["cost"]["value"]} for point in curves["auto"]]


def grade_alike(path: Path, questions: list[Question]) -> None:
    """Give each sample the workload's own grade, which is stricter in places, as on a date's zeros."""
    grades = {(q.id, s.text.strip()): s.right for q in questions for s in q.samples if s.text}
    traces = [json.loads(line) for line in path.read_bytes().splitlines()]
    for trace in traces:
        for sample in trace["samples"]:
            sample["correct"] = grades.get((trace["id"], sample.get("text", "").strip()))
    path.write_text("".join(json.dumps(trace) + "\n" for trace in traces))


def served(workload: Workload, options: Options) -> Score:
    result = figures(workload, options.passes, asyncio.run(run(workload, options)))
    return Score(result["cost"], result["accuracy"])


def compare(workload: Workload, given: argparse.Namespace) -> list[list[str]]:
    settings = given.setting or EFFORTS + ([] if workload.is_cascade else MATCHES)
    common = {"passes": given.passes, "train": given.train, "labels": given.train}
    routers = given.routers if workload.is_cascade and not given.train else 1
    forecasts, rows = asyncio.run(predicted(workload, settings, Options(**common))), []
    for setting, forecast in zip(settings, forecasts, strict=True):
        options = Options(**common, serve=f"--{setting}".split())
        real = mean(served(workload, options) for _ in range(routers))
        close = (
            abs(forecast.accuracy - real.accuracy) <= POINTS and abs(forecast.cost / real.cost - 1) <= COST
        )
        accuracies = [f"{each.accuracy:.1f}%" for each in (forecast, real)]
        rows.append(
            [setting, *accuracies, f"{forecast.cost:.2f}", f"{real.cost:.2f}", "yes" if close else "no"]
        )
    return rows


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", metavar="WORKLOAD")
    add_folder_option(parser)
    parser.add_argument("--setting", action="append", help="by default every effort, and both matches")
    parser.add_argument("--passes", type=int, default=8)
    parser.add_argument("--routers", type=int, default=6, help="trials to average for an untrained cascade")
    parser.add_argument("--train", action="store_true", help="train on one half and serve the other, in turn")
    given = parser.parse_args(arguments)
    rows = [[name, *row] for name in given.names for row in compare(read(find(name, given.folder)), given)]
    print(
        table(["Workload", "Setting", "Predicted", "Served", "Predicted cost", "Served cost", "Within"], rows)
    )
    return int(any(row[-1] == "no" for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
