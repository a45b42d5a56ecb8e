"""Whether a cascade of two real models routes by the logprob of the cheap tier's answer.

    python -m benchmarks.live.logprobs

A new router learns a task with no labels, at low effort. Each choice that its route then makes, to stop or to
move up, is made again with the median logprob in place of the answer's own.
"""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from random import Random
from statistics import median

from msgspec.structs import replace

from benchmarks.live.engines import cascade_router, engines
from benchmarks.tables import table
from tests.support.serving import Served
from tests.support.wire import eventually
from thinkrate.estimators.tiers.predictor import probe_of
from thinkrate.router.run import Run
from thinkrate.services.demo.setup import LARGE, SMALL

WORDINGS = (
    "Order {order} has {count} parcels.",
    "{count} boxes of order {order} are late.",
    "Order {order} is {count} days late.",
    "Send {count} more of order {order}.",
)
EXAMPLES = [
    {"role": "system", "content": ""},
    {"role": "user", "content": "Order 7 has 2 parcels."},
    {"role": "assistant", "content": "7"},
    {"role": "user", "content": "5 boxes of order 31 are late."},
    {"role": "assistant", "content": "31"},
]
OPTIONS = {"task": "orders", "comparable": True, "effort": "low"}
TOGETHER = 16


def questions(count: int) -> list[tuple[str, str]]:
    """Each with its right answer, which the router is not told."""
    drawn = Random(0).sample(list(product(WORDINGS, range(10, 100), range(2, 40))), count)
    return [(wording.format(order=order, count=count), str(order)) for wording, order, count in drawn]


def logprob_of(run: Run) -> float | None:
    """Of the cheap tier's answer, if the request's route asked for one and weighed it."""
    controller = run.plan.route.controller
    if controller.arm is None or controller.arm.is_lone:
        return None
    return controller.reader.read(run.outcome.trail, 0)[1].logprob


def tier_at(run: Run, logprob: float) -> str:
    """The tier that would have answered, with all else the same."""
    controller = run.plan.route.controller
    mark, call = controller.reader.read(run.outcome.trail, 0)
    probe = probe_of({0: (mark, replace(call, logprob=logprob))}, controller.kind)
    risk = controller.standing.predictor.risk([0], run.plan.context.features, probe)
    return "small" if risk <= controller.arm.limits[0] else "large"


def serve(served: Served, asked: Sequence[str], enough: int) -> list[Run]:
    """Until the route has weighed `enough` replies."""
    runs: list[Run] = []
    served.router.observers.append(runs.append)

    def ask(text: str) -> None:
        messages = [*EXAMPLES, {"role": "user", "content": text}]
        served.chat(thinkrate=OPTIONS, messages=messages, temperature=0, max_tokens=6)

    with ThreadPoolExecutor(TOGETHER) as pool:
        for start in range(0, len(asked), TOGETHER):
            list(pool.map(ask, asked[start : start + TOGETHER]))
            eventually(lambda: not served.router.audits, 600)
            weighed = sum(logprob_of(run) is not None for run in runs)
            print(f"{len(runs)} requests, {weighed} weighed", file=sys.stderr)
            if weighed >= enough:
                break
    return runs


def report(runs: Sequence[Run], answers: dict[str, str]) -> None:
    weighed = sorted((run for run in runs if logprob_of(run) is not None), key=logprob_of)
    if len(weighed) < 4:
        sys.exit(f"In {len(runs)} requests, no route that weighs the cheap tier's replies earned trust.")
    assert all(tier_at(run, logprob_of(run)) == run.tier for run in weighed)
    rows = []
    for quarter in range(4):
        own = weighed[quarter * len(weighed) // 4 : (quarter + 1) * len(weighed) // 4]
        right = sum(run.outcome.trail.calls[0].answer == answers[run.query.turns[-1][1]] for run in own)
        span = f"{logprob_of(own[0]):.2f} to {logprob_of(own[-1]):.2f}"
        rows.append([span, str(len(own)), str(right), str(sum(run.tier == "large" for run in own))])
    print(table(["Logprob of the cheap answer", "Requests", "It was right", "Moved up"], rows))
    learning = next(place for place, run in enumerate(runs) if run.plan.route.controller.arm)
    straight = len(runs) - learning - len(weighed)
    print(f"Trust took {learning} requests. Of the later ones, {straight} were routed with no logprob.")
    usual = median(map(logprob_of, weighed))
    changed = sum(tier_at(run, usual) != run.tier for run in weighed)
    print(f"With the median logprob, {changed} of {len(weighed)} would have had the other tier's answer.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs=2, metavar="URL", help="running ones, the cheap tier's first")
    parser.add_argument("--weighed", type=int, default=80, help="replies after which to stop")
    parser.add_argument("--requests", type=int, default=800, help="the most that are sent")
    options = parser.parse_args(arguments)
    answers = dict(questions(options.requests))
    with engines(options.engines, [SMALL, LARGE]) as both, cascade_router(*both) as served:
        report(serve(served, list(answers), options.weighed), answers)


if __name__ == "__main__":
    main()
