"""Markdown tables, and the summary of a saving over several workloads."""

from collections.abc import Iterable, Sequence
from statistics import fmean, geometric_mean, median


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def times_summary(times: Sequence[float]) -> str:
    spread = f"{min(times):.2f} to {max(times):.2f}"
    return f"geometric mean {geometric_mean(times):.2f}, median {median(times):.2f}, range {spread}"


def points_summary(points: Sequence[float]) -> str:
    return f"mean {fmean(points):+.2f}, worst {min(points):+.1f}"
