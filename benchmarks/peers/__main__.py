"""BARGAIN on the `label-` workloads, cascadeflow on the `cascade-` ones, and a fixed rule on both.

    python -m venv build/peers
    build/peers/bin/pip install bargain==0.1.3 cascadeflow==1.2.0 aiohttp msgspec
    build/peers/bin/python -m benchmarks.peers labels cascades

A cell is how many times cheaper than the reference, and the points gained. "Within" is the peer's cheapest
setting that loses at most so many points, chosen in hindsight, so no user could count on as much. The fixed
rule asks the tiers in turn until two agree, and otherwise takes the last answer.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.peers import with_bargain, with_cascadeflow
from benchmarks.sets import CASCADES, LABELS
from benchmarks.tables import points_summary, table, times_summary
from benchmarks.trial import baselines
from benchmarks.trial.baselines import Rule, Score
from benchmarks.workload import Workload, add_folder_option, find, read


class Peer(NamedTuple):
    title: str
    scores: Callable[[Workload], tuple[Score, list[Score]]]
    """At its usual setting, and at all of them."""
    workloads: Sequence[str]


PEERS = {
    "labels": Peer("BARGAIN at 95%", with_bargain.scores, LABELS),
    "cascades": Peer("cascadeflow", with_cascadeflow.scores, CASCADES),
}


def compare(peer: Peer, workload: Workload, losses: Sequence[float]) -> list[tuple[float, float]]:
    """Times cheaper and points: of the peer as it comes, within each loss, and of the fixed rule."""
    rules = [baselines.alone(workload, workload.reference), Rule((1,) * len(workload.tiers), lead=2)]
    reference, agreeing = baselines.score(workload, rules).values()

    def points(score: Score) -> float:
        return round(100 * (score.accuracy - reference.accuracy), 9)

    usual, settings = peer.scores(workload)
    tuned = [min(each for each in [reference, *settings] if points(each) >= -loss) for loss in losses]
    return [(reference.cost / score.cost, points(score)) for score in (usual, *tuned, agreeing)]


def section(peer: Peer, rows: dict[str, list[tuple[float, float]]], losses: Sequence[float]) -> str:
    titles = [peer.title, *(f"Within {loss:g}" for loss in losses), "Until two agree"]
    cells = [[name, *(f"{times:.2f}, {points:+.1f}" for times, points in row)] for name, row in rows.items()]
    lines = [table(["Workload", *titles], cells)]
    for title, column in zip(titles, zip(*rows.values(), strict=True), strict=True):
        times, points = zip(*column, strict=True)
        lines.append(f"- {title}: {times_summary(times)}. Points: {points_summary(points)}.")
    return "\n".join([*lines, ""])


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="+", choices=PEERS)
    add_folder_option(parser)
    parser.add_argument("--within", type=float, nargs="+", default=[0.5], metavar="POINTS")
    options = parser.parse_args(arguments)
    for peer in map(PEERS.get, options.sets):
        files = {name: find(name, options.folder) for name in peer.workloads}
        rows = {name: compare(peer, read(own), options.within) for name, own in files.items()}
        print(section(peer, rows, options.within), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
