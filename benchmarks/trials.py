"""The manual's savings: recorded traffic, served through a real router by the trial script.

    python -m benchmarks.trials TRIAL.py RECORDINGS results.jsonl POLICY [--only cascade-tools] [--jobs 2]

RECORDINGS holds traffic/ and traces/votes/. POLICY serves `exams`, and is made by
`training.shipped --without exams`. Each result is a line of the results file, and a trial that is there
already is not run again. The tables are printed from that file.
"""

import argparse
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, geometric_mean

CASCADES = ("gsm8k", "gsm8k-open", "tools", "effort", "math", "math-open", "crux", "dates")
EVIDENCE = {
    "Trained, labels": "--train --labels",
    "Trained": "--train",
    "Learned": "--learn 3",
    "Learned, feedback": "--learn 3 --feedback 0.3",
    "First pass": "",
}
EVERYDAY = ("exams", "dates", "judge")
MODELS = ("gpt-oss-20b", "nemotron-nano-9b-v2", "phi-4-reasoning", "gpt-4o-mini")
PASSES = "--passes 8"


def trials():
    """Each is a workload and the trial's arguments."""
    yield from ((f"cascade-{name}", given) for given in EVIDENCE.values() for name in CASCADES)
    yield from ((name, f"{PASSES} --form {form}") for name in EVERYDAY for form in ("text", "json", "tool"))
    yield from ((name, f"{PASSES} -- --match vote:8") for name in (*EVERYDAY, *MODELS))
    yield from ((name, f"{PASSES} -- --match vote:40") for name in MODELS)
    yield from ((name, f"{PASSES} --train --labels") for name in EVERYDAY)
    yield from ((name, f"{PASSES} -- --effort medium") for name in MODELS)
    yield from ((name, f"{PASSES} -- --effort low") for name in (*EVERYDAY, *MODELS))


def run(options, workload, given):
    if workload in MODELS:
        files = sorted(options.recordings.glob(f"traces/votes/*.{workload}.jsonl.gz"))
    else:
        files = [options.recordings / "traffic" / f"{workload}.jsonl.gz"]
    command = [sys.executable, options.trial, *files, *given.split()]
    if workload == "exams" and "--train" not in given:  # The shipped policy was trained on it.
        command += [*["--"] * ("--" not in command), "--policy", options.without_exams.resolve()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{workload} {given}: {done.stderr[-500:]}", file=sys.stderr)
        return
    with options.results.open("a") as results:
        results.write(json.dumps({"workload": workload, "given": given} | json.loads(done.stdout)) + "\n")


def read(path):
    rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {(row["workload"], row["given"]): row for row in rows}


def table(*rows):
    lines = [f"| {' | '.join(row)} |" for row in rows]
    print("\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:], ""]))


def cascade_table(found):
    def cell(row):
        return f"{1 / row['cost']:.2f}x, {row['points']:+.1f}, {row['wait']}" if row else ""

    columns = [[found.get((f"cascade-{name}", given)) for name in CASCADES] for given in EVIDENCE.values()]
    means = [
        f"{geometric_mean(1 / row['cost'] for row in column):.2f}x, {fmean(r['points'] for r in column):+.2f}"
        if all(column)
        else ""
        for column in columns
    ]
    rows = ([name, *map(cell, row)] for name, row in zip(CASCADES, zip(*columns, strict=True), strict=True))
    table(["Workload", *EVIDENCE], *rows, ["Mean", *means])


def match_table(found):
    rows = []
    for (workload, given), row in found.items():
        if size := re.search(r"vote:(\d+)", given):
            vote = row["votes"][size[1]]
            gap, saving = row["accuracy"] - vote["accuracy"], vote["cost"] / row["cost"]
            rows.append(
                [size[1], workload, f"{vote['accuracy']}%", f"{gap:+.1f}", f"{saving:.2f}x", str(row["wait"])]
            )
    table(["Vote", "Workload", "Its accuracy", "Points", "Fewer tokens", "Wait"], *sorted(rows))


def effort_table(found):
    def cells(workload, given, row):
        scores = row.get("confidence", {})
        figures = row["cost"], row["wait"], scores.get("calibration_error", ""), scores.get("auc", "")
        setting = given.removeprefix(PASSES)
        return [workload, setting, f"{row['reference']}%", f"{row['points']:+.1f}", *map(str, figures)]

    rows = [cells(*key, row) for key, row in found.items() if PASSES in key[1] and "--match" not in key[1]]
    table(
        ["Workload", "Setting", "One sample", "Points", "Cost", "Wait", "Calibration error", "AUC"],
        *sorted(rows),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", type=Path)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("without_exams", type=Path)
    parser.add_argument("--only", default="", help="a pattern for the workload and its arguments")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    known = read(options.results)
    wanted = [each for each in trials() if each not in known and re.search(options.only, " ".join(each))]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda each: run(options, *each), wanted))
    found = read(options.results)
    print(f"{sum(row['failed'] for row in found.values())} requests failed.\n")
    for show in (cascade_table, match_table, effort_table):
        show(found)


if __name__ == "__main__":
    main()
