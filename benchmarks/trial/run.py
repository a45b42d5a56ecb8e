"""A trial: a new router for each split, which trains or learns on one half and is scored on the other."""

import asyncio
from dataclasses import dataclass

from benchmarks.trial.client import CHECK, Client, Pass
from benchmarks.trial.command import RECORDING_TURN, Thinkrate, new_router
from benchmarks.trial.engine import Engine
from benchmarks.trial.options import Options
from benchmarks.workload import Json, Question, Workload

LEARNING_SECONDS = 10
"""The pause after the unscored passes, in which a router can finish what it fits in the background."""
MOST_SAMPLES = 64


@dataclass(frozen=True)
class Split:
    first: Pass
    """The first that the router saw, whether it is scored or not."""
    scored: list[Pass]
    report_error: float | None
    """The saving that the report claims over all passes, less the saving by the engine's bill."""
    pays_after: int | None = None


async def run(workload: Workload, options: Options) -> list[Split]:
    if options.student and not workload.is_cascade:
        raise SystemExit("--student needs a workload of several tiers.")
    results = []
    async with Engine(workload, blind_judge=options.judge == "blind").running() as engine:
        for seen, scored in splits_of(workload, options):
            with new_router(engine, options.student) as router:
                results.append(await _split(router, seen, scored, options))
    return results


def splits_of(workload: Workload, options: Options) -> list[tuple[list[Question], list[Question]]]:
    """For each router, the questions that it may learn from, and those on which it is scored."""
    one, other = workload.halves()
    return [(one, other), (other, one)] if options.train or options.learn else [([], workload.questions)]


async def _split(router: Thinkrate, seen: list[Question], scored: list[Question], options: Options) -> Split:
    engine, serve = router.engine, _serve_options(router.engine, options)
    if options.train:
        serve += ["--policy", await router.train(seen, labels=options.labels)]
    async with router.serving(*serve) as session:
        client, before = Client(router, session, options), engine.billed
        unscored = [await client.send(seen, RECORDING_TURN - 1 - turn) for turn in range(options.learn)]
        if unscored:
            await asyncio.sleep(LEARNING_SECONDS)
        passes = [await client.send(scored, turn) for turn in range(options.passes)]
    every, error = unscored + passes, None
    if engine.workload.is_cascade:
        saved = 1 - (engine.billed - before) / sum(each.reference_cost for each in every)
        error = _claimed_saving(await router.report()) - saved
    return Split(every[0], passes, error, pays_after(every))


def pays_after(passes: list[Pass]) -> int | None:
    """The requests after which the whole bill stayed below the reference's, if it ended so."""
    savings, earlier = [], 0.0
    for each in passes:
        savings += [earlier + saving for saving in each.savings]
        earlier += each.reference_cost - each.spent
    behind = max((count for count, saving in enumerate(savings, 1) if saving <= 0), default=0)
    return behind if behind < len(savings) else None


def _serve_options(engine: Engine, options: Options) -> list[object]:
    workload, serve = engine.workload, list[object](options.serve)
    if not workload.is_cascade:  # Past what was recorded, samples would repeat.
        serve += ["--max-samples", min(workload.depth(workload.reference), MOST_SAMPLES)]
    if options.check:
        serve += ["--scorer", f"{CHECK}=verifier:{engine.url}/verify"]
    return serve


def _claimed_saving(rows: list[Json]) -> float:
    """A task for which the report has no reference's cost claims nothing."""
    reference = sum(row["reference_cost"]["value"] if row["reference_cost"] else row["spent"] for row in rows)
    return 1 - sum(row["spent"] for row in rows) / reference
