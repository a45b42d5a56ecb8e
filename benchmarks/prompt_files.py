"""How the time to read prompts, import samples and read traces grows with their number.

python benchmarks/prompt_files.py [--rows 1000]
"""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path

import pyarrow
from openpyxl import Workbook
from pyarrow import parquet

from thinkrate.services.python import import_samples, read_traces, record

SAMPLES = 8


def row(number):
    passage = f"Crate {number} came in on Monday, and was counted twice by the night shift. " * 4
    return {
        "id": f"q{number}",
        "context": passage,
        "question": f"What is {number} + 1?",
        "answer": number + 1,
    }


def lines(path, rows):
    path.write_text("".join(json.dumps(one) + "\n" for one in rows))


def write_files(folder, count):
    rows = list(map(row, range(count)))
    grid = [list(rows[0]), *(list(one.values()) for one in rows)]
    lines(folder / "rows.jsonl", rows)
    (folder / "wrapped.json").write_text(json.dumps({"data": rows}, indent=2))
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows(grid)
    parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "rows.parquet")
    book = Workbook()
    for cells in grid:
        book.active.append(cells)
    book.save(folder / "rows.xlsx")
    asked = [{"role": "user", "content": one["context"] + one["question"]} for one in rows]
    replies = [f"{one['context']} So the answer is {one['answer']}." for one in rows]
    pairs = list(zip(asked, replies, strict=True))
    lines(folder / "tuning.jsonl", ({"messages": [q, {"role": "assistant", "content": a}]} for q, a in pairs))
    lines(
        folder / "harness.jsonl",
        (
            {"doc_id": n, "target": n + 1, "resps": [[a] * SAMPLES]}
            | {"arguments": {"gen_args_0": {"arg_0": q["content"], "arg_1": {}}}}
            for n, (q, a) in enumerate(pairs)
        ),
    )


def seconds(work, *arguments, **options):
    began = time.process_time()
    work(*arguments, **options)
    return time.process_time() - began


def measure(count):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_files(folder, count)
        out = folder / "traces.jsonl"
        names = ("rows.jsonl", "wrapped.json", "rows.csv", "rows.parquet", "rows.xlsx", "tuning.jsonl")
        found = {name: seconds(record, folder / name, [], out, samples=1, dry_run=True) for name in names}
        found[f"import, {SAMPLES} samples each"] = seconds(import_samples, folder / "harness.jsonl", out)
        return found | {"read those traces": seconds(read_traces, out)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    rows = parser.parse_args().rows
    measure(10)
    usual, large = measure(rows), measure(10 * rows)
    print(f"| CPU seconds | {rows:,} rows | {10 * rows:,} rows | Ratio |\n|---|---|---|---|")
    for name, took in usual.items():
        print(f"| {name} | {took:.2f} | {large[name]:.2f} | {large[name] / took:.1f} |")


if __name__ == "__main__":
    main()
