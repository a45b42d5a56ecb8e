"""Whether the report's forecast after a shadow run covers what serving then saves.

    python -m benchmarks.shadow TRIAL.py cascade-gsm8k.jsonl.gz ...

Half of a recorded cascade's questions are shadowed. The router is restarted without --shadow and serves the
other half, on the trial script's engine, which does the counting.
"""

import argparse
import asyncio
import json
import random
import runpy
import tempfile
from pathlib import Path
from types import SimpleNamespace

from aiohttp import web

SETTLE_SECONDS = 3
PLAIN = SimpleNamespace(form="text", feedback=0)


async def measure(trial, path):
    tiers, questions = trial.load([path], "text")
    engine, port, app = trial.Engine(tiers, questions), trial.free_port(), web.Application()
    app.add_routes([web.get("/v1/models", engine.models), web.post("/v1/chat/completions", engine.chat)])
    await (runner := web.AppRunner(app, handler_cancellation=True)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    mixed = random.Random(0).sample(questions, len(questions))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tables = (
            f'[[cascade.main]]\nmodel = "{model}"\nprompt-price = {prompt}\ncompletion-price = {completion}\n'
            for model, (prompt, completion) in tiers.items()
        )
        (folder / "thinkrate.toml").write_text(f'upstream = ["http://127.0.0.1:{port}"]\n{"".join(tables)}')
        async with trial.serving(folder, ["--shadow", 1]) as session:
            await trial.send(session, engine, "main", mixed[::2], 0, PLAIN)
            await asyncio.sleep(SETTLE_SECONDS)
        await trial.finish(folder, "report", "--json", "report.json")
        async with trial.serving(folder, []) as session:
            await trial.send(session, engine, "main", mixed[1::2], 0, PLAIN)
        row = json.loads((folder / "report.json").read_text())["rows"][0]
    await runner.cleanup()
    reference = sum(trial.cost(tiers, trial.deal(each, [*tiers][-1], 0)[0]) for each in mixed[1::2])
    forecast, saved = row["saving"], 1 - engine.spent / reference
    covered = "yes" if forecast["low"] <= saved <= forecast["high"] else "NO"
    shown = "{value:.1%} ({low:.1%} to {high:.1%})".format(**forecast)
    print(f"| {path.name.partition('.')[0]} | {shown} | {saved:.1%} | {covered} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial")
    parser.add_argument("workloads", nargs="+", type=Path)
    options = parser.parse_args()
    trial = SimpleNamespace(**runpy.run_path(options.trial))
    print("| Workload | Forecast saving | Then saved | Covered |\n|---|---|---|---|")
    for path in options.workloads:
        asyncio.run(measure(trial, path))


if __name__ == "__main__":
    main()
