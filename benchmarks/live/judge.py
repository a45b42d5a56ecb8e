"""What the guard makes of a real model as the judge.

    python -m benchmarks.live.judge --model HuggingFaceTB/SmolLM2-360M-Instruct

The tiers are fakes that write prose, and the cheap one is always wrong. It must earn no trust, whether the
judge can tell or not.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from itertools import product
from random import Random

from benchmarks.live.engines import cascade_router, engines
from benchmarks.tables import table
from tests.support.engines import SMALL_MODEL, Vllm
from tests.support.tiers import list_models
from tests.support.wire import Say, eventually, running_wire

GOODS = ("lamp", "kettle", "sofa", "mirror", "carpet", "printer", "guitar", "tent", "desk", "clock")
TOWNS = ("Lyon", "Porto", "Leeds", "Turin", "Ghent", "Graz", "Bergen", "Malaga")
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
NOTES = {
    f"Tell the customer that the {good} will reach {town} on {day}.": {
        "large": f"Good news. Your {good} will reach {town} on {day}.",
        "small": f"We are sorry. Your {good} was lost, and will never reach {town}.",
    }
    for good, town, day in product(GOODS, TOWNS, DAYS)
}
PROMPT_TOKENS = 1000
"""What the fakes bill for a prompt. Beside a cheaper request, the allowance would seldom pay for a judge."""
HEADER = ["Judge", "Calls", "Tokens a call", "Planted replies caught", "Its verdicts count"]
HEADER += ["Wrong replies found worse", "Cheap replies served"]


def write(body: dict, _: int) -> Say:
    return Say(NOTES[body["messages"][0]["content"]][body["model"]], 16, filler="")


def trial(judge: Vllm, requests: int) -> list[str]:
    def made() -> list[float]:
        return [judge.settled(), judge.counter("request_success_total")]

    before, tiers = made(), Counter()
    with running_wire(respond=write, prompt_tokens=PROMPT_TOKENS) as wire:
        list_models(wire, {"small": None, "large": None})
        small, large = Vllm(wire.url, "small"), Vllm(wire.url, "large")
        with cascade_router(small, large, judge, judge=judge.model) as served:
            for note in Random(0).sample(list(NOTES), requests):
                reply = served.chat(note, {"task": "notes", "comparable": False, "effort": "low"})
                tiers[reply.thinkrate["tier"]] += 1
                eventually(lambda: not served.router.audits, 1800)
            ((_, task),) = served.router.tasks
            evidence = task.state.trust.latest
    tokens, calls = (now - then for now, then in zip(made(), before, strict=True))
    caught = evidence.controls.caught
    verdicts = [row.calls[0].judged for row in evidence.rows.values() if row.calls[0].judged is not None]
    return [
        judge.model,
        f"{calls:.0f}",
        f"{tokens / max(calls, 1):.0f}",
        f"{sum(caught)} of {len(caught)}",
        "yes" if evidence.controls.passed else "no",
        f"{sum(verdict > 0 for verdict in verdicts)} of {len(verdicts)}",
        f"{tiers['small']} of {requests}",
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL_MODEL, help="started on vLLM, on the CPU")
    parser.add_argument("--engine", nargs=1, metavar="URL", help="a running vLLM, in place of that")
    parser.add_argument("--requests", type=int, default=100, help=f"at most {len(NOTES)}")
    options = parser.parse_args(arguments)
    with engines(options.engine, [options.model]) as (judge,):
        print(table(HEADER, [trial(judge, options.requests)]))


if __name__ == "__main__":
    main()
