"""Measure each strategy on a real model: `python -m benchmarks.strategies URL [--problems FILE]`."""

import argparse
import asyncio
import json
import math
from pathlib import Path
from statistics import fmean

from thinkrate.router.core import open_router
from thinkrate.router.engines.client import EngineError
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.query import Query
from thinkrate.router.receipt import receipt_of

SETTINGS = [
    {"strategy": "single"},
    {"strategy": "first_finish", "samples": 4},
    {"strategy": "last_finish", "samples": 4},
    {"strategy": "vote", "samples": 4},
    {"strategy": "race", "samples": 8},
    {"strategy": "best_of_n", "samples": 4, "scorer": "logprob"},
    {"strategy": "best_of_n", "samples": 4, "scorer": "judge"},
    {"strategy": "weighted_vote", "samples": 4},
    {"strategy": "beam", "samples": 4, "separator": "\n"},
    {"strategy": "dvts", "samples": 4, "width": 2, "separator": "\n"},
    {"strategy": "self_refine", "rounds": 1},
    {"strategy": "budget_forcing"},
    {"strategy": "budget_forcing", "max_thinking": 24},
    {"strategy": "thought_penalty"},
    {"strategy": "tree_of_thoughts", "samples": 2, "width": 1, "depth": 2, "thought_tokens": 32},
    {"strategy": "forced_race", "samples": 4, "max_thinking": 48},
    {"strategy": "vote_refine", "rounds": 1},
    {"strategy": "checked_steps", "samples": 2, "steps": 4, "scorer": "logprob", "separator": "\n"},
]


async def answer(router, problem, options, arguments):
    """Whether it was right, and its receipt. A request that fails is wrong."""
    body = {
        "model": router.fleet.models()[0]["id"],
        "messages": [{"role": "user", "content": problem["prompt"]}],
    }
    body |= {"temperature": 0.7, "max_tokens": arguments.max_tokens, "thinkrate": options}
    try:
        run = await router.route(Query.parse(body))
    except EngineError as error:
        print(f"{problem['id']} failed: {error}")
        return False, None
    receipt, groups = receipt_of(run), run.driver.sampler.reader.groups
    given = receipt["answer"]
    return given is not None and await groups.add(given) == await groups.add(problem["answer"]), receipt


def row(options, outcomes):
    receipts = [receipt for _, receipt in outcomes if receipt]
    accuracy = fmean(right for right, _ in outcomes)
    error = math.sqrt(accuracy * (1 - accuracy) / len(outcomes))
    listed = ", ".join(f"{key} {json.dumps(value)}" for key, value in options.items() if key != "strategy")
    cells = [
        f"`{options['strategy']}`",
        listed.replace('"', ""),
        f"{100 * accuracy:.0f} ± {100 * error:.0f}",
        *(
            f"{fmean(receipt[key] for receipt in receipts):.0f}"
            for key in ("total_tokens", "sequential_tokens")
        ),
        f"{100 * fmean('warnings' in receipt for receipt in receipts):.0f}",
    ]
    return f"| {' | '.join(cells)} |"


async def control(router, problems, targets, arguments):
    print("\n| Target | Control % | Mean deviation % | Accuracy % | Waits |\n|---|---|---|---|---|")
    for target in targets:
        options = {"strategy": "budget_forcing", "min_thinking": target, "max_thinking": target}
        outcomes = await asyncio.gather(*(answer(router, p, options, arguments) for p in problems))
        lengths = [receipt["thinking_tokens"] if receipt else 0 for _, receipt in outcomes]
        within = 100 * fmean(length == target for length in lengths)
        deviation = 100 * fmean(abs(length - target) / target for length in lengths)
        accuracy = 100 * fmean(right for right, _ in outcomes)
        waits = fmean(receipt["waits"] for _, receipt in outcomes if receipt)
        print(f"| {target} | {within:.0f} | {deviation:.1f} | {accuracy:.0f} | {waits:.1f} |", flush=True)


async def main(arguments, problems):
    async with open_router(EngineSettings(upstream=[arguments.url])) as router:
        print(
            "| Strategy | Options | Accuracy % | Tokens | Sequential | Warned % |\n|---|---|---|---|---|---|"
        )
        for options in SETTINGS:
            if not arguments.only or options["strategy"] in arguments.only:
                outcomes = await asyncio.gather(*(answer(router, p, options, arguments) for p in problems))
                print(row(options, outcomes), flush=True)
        await control(router, problems, arguments.targets, arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--problems", type=Path, default=Path(__file__).with_name("word_problems.jsonl"))
    parser.add_argument("--max-tokens", type=int, default=192)
    parser.add_argument("--only", nargs="*", help="The strategies to run, if not all.")
    parser.add_argument(
        "--targets", nargs="*", type=int, default=[32, 64, 128], help="Thinking lengths to force."
    )
    given = parser.parse_args()
    asyncio.run(main(given, [json.loads(line) for line in given.problems.read_text().splitlines()]))
