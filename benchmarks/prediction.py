"""Whether `thinkrate evaluate` predicts what `thinkrate serve` then does.

    python -m benchmarks.prediction TRIAL WORKLOAD... [--setting "--effort low"]... [--train]

TRIAL is a script that serves recorded traffic through a real router and grades the replies. A WORKLOAD is
one of its traffic files, which `thinkrate record` first turns into traces, or a trace file. It fails if any
prediction is out by more than a point, or by more than a tenth of the cost.
"""

import argparse
import asyncio
import gzip
import importlib.util
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from types import ModuleType

from aiohttp import web

from thinkrate.services.python import evaluate, train

EFFORTS = ["--effort low", "--effort medium", "--effort high"]
MATCHES = ["--match vote:8", "--match vote:40"]
POINTS, COST = 1.0, 0.1


async def record(trial: ModuleType, tiers: dict, questions: list[dict], out: Path, most: int = 64) -> Path:
    """Through the router's own reader, and with the deal that the trial trains on."""
    engine, port, folder = trial.Engine(tiers, questions), trial.free_port(), out.parent
    engine.begin(-1)
    app = web.Application(client_max_size=2**26)
    app.add_routes([web.get("/v1/models", engine.models), web.post("/v1/chat/completions", engine.chat)])
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    config, model = f'upstream = ["http://127.0.0.1:{port}"]\n', next(iter(tiers))
    depth = min(most, *(len(trial.deal(question, model, 0)) for question in questions))
    if len(tiers) > 1:
        table = '[[cascade.main]]\nmodel = "{}"\nprompt-price = {}\ncompletion-price = {}\n'
        config += "".join(table.format(name, *prices) for name, prices in tiers.items())
        model = "main"
    (folder / "thinkrate.toml").write_text(config)
    lines = ({"id": q["id"], "body": q["request"], "answer": q["answer"]} for q in questions)
    (folder / "prompts.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    try:
        await trial.finish(
            folder, "record", "prompts.jsonl", "--model", model, "--samples", depth, "--out", out
        )
    finally:
        await runner.cleanup()
    return out


def graded_alike(path: Path, questions: list[dict]) -> Path:
    """Give each sample the trial's own verdict. Its graders are stricter in places, as on a date's zeros."""
    verdicts = {
        (q["id"], s["text"].strip()): s["right"] for q in questions for s in q["samples"] if s["text"]
    }
    traces = [json.loads(line) for line in path.read_text().splitlines()]
    for trace in traces:
        for sample in trace["samples"]:
            sample["correct"] = verdicts.get((trace["id"], sample.get("text", "").strip()))
    path.write_text("".join(json.dumps(trace) + "\n" for trace in traces))
    return path


def scored_parts(trial: ModuleType, workload: Path, folder: Path, trained: bool) -> Iterator[tuple]:
    """Traces, and the policy that serves them. A trained one has seen just what the trial's has."""
    tiers, questions = trial.load([workload], "text")
    with gzip.open(workload, "rt") as lines:
        if "tiers" not in json.loads(next(lines)) and not trained:
            yield workload, None
            return
    mixed = random.Random(0).sample(questions, len(questions))
    halves = [(mixed[::2], mixed[1::2]), (mixed[1::2], mixed[::2])]
    for number, (seen, scored) in enumerate(halves if trained else [([], questions)]):
        policy = None
        if seen:
            policy = train(asyncio.run(record(trial, tiers, seen, folder / f"seen-{number}.jsonl", 16)))
        traces = asyncio.run(record(trial, tiers, scored, folder / f"scored-{number}.jsonl"))
        yield graded_alike(traces, scored), policy


def compare(trial: ModuleType, workload: Path, args: argparse.Namespace, folder: Path) -> bool:
    tiers, options = trial.load([workload], "text")[0], {}
    if len(tiers) == 1:
        options = dict(zip(("prompt_price", "completion_price"), *tiers.values(), strict=True))
    settings = args.setting or EFFORTS + (MATCHES if len(tiers) == 1 else [])
    for option, name in (("--effort", "efforts"), ("--match", "matches")):
        options[name] = [setting.split()[1] for setting in settings if setting.startswith(option)]
    parts = [
        evaluate(traces, policy, repeats=args.passes, **options).slices[0]
        for traces, policy in scored_parts(trial, workload, folder, args.train)
    ]
    single, within = sum(part.points("single")[0].spend for part in parts), True
    for setting in settings:
        points = [p for part in parts for p in part.points("auto") if p.setting == setting.removeprefix("--")]
        accuracy, cost = 100 * fmean(p.accuracy.value for p in points), sum(p.spend for p in points) / single
        own = [workload, "--passes", args.passes, *(["--train", "--labels"] if args.train else [])]
        command = [sys.executable, *map(str, [args.trial, *own]), "--", *setting.split()]
        runs = [
            json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            for _ in range(args.routers if len(tiers) > 1 and not args.train else 1)
        ]
        served = {name: fmean(run[name] for run in runs) for name in ("accuracy", "cost")}
        close = abs(accuracy - served["accuracy"]) <= POINTS and abs(cost / served["cost"] - 1) <= COST
        within &= close
        print(
            f"| {workload.name.removesuffix('.jsonl.gz')} | `{setting}` "
            f"| {accuracy:.1f}% | {served['accuracy']:.1f}% "
            f"| {cost:.2f} | {served['cost']:.2f} | {'yes' if close else 'no'} |",
            flush=True,
        )
    return within


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trial", type=Path)
    parser.add_argument("workloads", nargs="+", type=Path)
    parser.add_argument("--setting", action="append", help="by default every effort, and both matches")
    parser.add_argument("--passes", type=int, default=8)
    parser.add_argument("--routers", type=int, default=6, help="trials to average for an untrained cascade")
    parser.add_argument("--train", action="store_true", help="train on one half and serve the other, in turn")
    args = parser.parse_args()
    spec = importlib.util.spec_from_file_location("trial", args.trial)
    spec.loader.exec_module(trial := importlib.util.module_from_spec(spec))
    print(
        "| Workload | Setting | Predicted | Served | Predicted cost | Served cost | Within |\n"
        + "|---" * 7
        + "|"
    )
    within = True
    for workload in args.workloads:
        with tempfile.TemporaryDirectory() as folder:
            within &= compare(trial, workload, args, Path(folder))
    sys.exit(not within)


if __name__ == "__main__":
    main()
