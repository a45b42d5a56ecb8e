"""Run named sets of trials, and print their tables.

    python -m benchmarks.trials readme                  one figure for each kind of traffic
    python -m benchmarks.trials labels cascades --jobs 2 --results build/results.jsonl

A workload that the folder lacks is named, and left out. benchmarks/sets.py lists the trials, and
benchmarks/trial/figures.py defines the figures.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.sets import SETS, Setting
from benchmarks.tables import points_summary, table, times_summary
from benchmarks.workload import Json, add_folder_option, files_of

Trial = tuple[str, str]
"""A workload, and the arguments with which it is tried."""

COLUMNS: dict[str, Callable[[Json], str]] = {
    "Reference": lambda row: f"{row['reference']}%",
    "Times cheaper": lambda row: f"{1 / row['cost']:.2f}",
    "Points": lambda row: f"{row['points']:+.1f}",
    "Worst class": lambda row: f"{row['worst_class']:+.1f}" if "worst_class" in row else "",
    "Cost": lambda row: f"{row['cost']:.2f}",
    "First pass's cost": lambda row: f"{row['first_pass_cost']:.2f}",
    "Pays after": lambda row: ", ".join(map(str, row.get("pays_after", ()))).replace("None", "never"),
    "Wait": lambda row: str(row["wait"]),
    "Report error": lambda row: f"{row['report_error']:+.1f}" if "report_error" in row else "",
    "Calibration error": lambda row: str(row.get("confidence", {}).get("calibration_error", "")),
    "AUC": lambda row: str(row.get("confidence", {}).get("auc", "")),
    "Failed": lambda row: str(row["failed"] or ""),
}


def run(trial: Trial, options: argparse.Namespace) -> Json | None:
    workload, arguments = trial[0], trial[1].split()
    if workload == "exams" and options.exams_policy and "--train" not in arguments:
        arguments += [] if "--" in arguments else ["--"]
        arguments += ["--policy", str(options.exams_policy.resolve())]
    command = [sys.executable, "-m", "benchmarks.trial", workload, "--workloads", options.folder, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{' '.join(trial)} failed:\n{done.stderr[-1500:]}", file=sys.stderr)
        return None
    result = {"workload": workload, "arguments": trial[1]} | json.loads(done.stdout)
    if options.results:
        with options.results.open("a") as results:
            print(json.dumps(result), file=results)
    return result


def kept(path: Path | None) -> dict[Trial, Json]:
    rows = map(json.loads, path.read_text().splitlines()) if path and path.exists() else ()
    return {(row["workload"], row["arguments"]): row for row in rows}


def against_vote(row: Json) -> Json:
    """With `--match vote:N` the reference is that vote, and not one sample."""
    size = re.search(r"--match vote:(\d+)", row["arguments"])
    if size is None:
        return row
    vote = row["votes"][size[1]]
    costs = {name: row[name] / vote["cost"] for name in ("cost", "first_pass_cost")}
    return row | costs | {"reference": vote["accuracy"], "points": row["accuracy"] - vote["accuracy"]}


def section(setting: Setting, results: dict[Trial, Json]) -> str:
    names = [name for name in setting.workloads if (name, setting.arguments) in results]
    rows = [against_vote(results[name, setting.arguments]) for name in names]
    parts = [f"### `{setting.arguments}`\n" if setting.arguments else "### A new router\n"]
    if rows:
        columns = {title: cell for title, cell in COLUMNS.items() if any(map(cell, rows))}
        cells = [[row["workload"], *(cell(row) for cell in columns.values())] for row in rows]
        parts.append(table(["Workload", *columns], cells))
    if len(rows) > 1:
        parts.append(
            f"- Times cheaper: {times_summary([1 / row['cost'] for row in rows])}.\n"
            f"- Points: {points_summary([row['points'] for row in rows])}.\n"
            f"- First pass's cost: {times_summary([row['first_pass_cost'] for row in rows])}.\n"
        )
    if missing := [name for name in setting.workloads if name not in names]:
        parts.append(f"Not run: {', '.join(missing)}.\n")
    return "\n".join(parts)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("sets", nargs="+", choices=SETS, metavar="SET", help=", ".join(SETS))
    add_folder_option(parser)
    add("--only", default="", metavar="PATTERN", help="run the trials whose name and arguments match")
    add("--jobs", type=int, default=1, help="trials at once. More than one a core lengthens the wait")
    add("--results", type=Path, metavar="FILE", help="keep results here, and do not run again those in it")
    add("--exams-policy", type=Path, metavar="FOLDER", help="serves `exams`, which the shipped policy saw")
    options = parser.parse_args(arguments)
    settings = [setting for name in options.sets for setting in SETS[name]]
    results = kept(options.results)
    wanted = [
        trial
        for trial in dict.fromkeys((name, each.arguments) for each in settings for name in each.workloads)
        if trial not in results and re.search(options.only, " ".join(trial))
    ]
    possible = [trial for trial in wanted if files_of(trial[0], options.folder)]
    if wanted and not possible and not results:
        parser.error(
            f"{options.folder} has none of these workloads. `python -m benchmarks.sources` builds them"
        )
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(lambda trial: run(trial, options), possible))
    results |= {trial: row for trial, row in zip(possible, rows, strict=True) if row}
    print("\n".join(section(setting, results) for setting in settings))
    return int(None in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
