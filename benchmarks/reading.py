"""How well replies are read and grouped, against recordings whose answers are known.

python -m benchmarks.reading replies FILES... [--show]
python -m benchmarks.reading traffic FILES... [--form json] [--show]
python -m benchmarks.reading facts FILES... [--form json] [--show]

A line of `replies` has a `prompt`, a reply's `text` and its `answer`. A line of `traffic` has a `request`,
its `answer`, and `samples`, each with `text` or `calls`, a `key` that equal answers share, and `right`.
`facts` reads the same lines, and gives what a cascade is told of each tier's replies.
"""

import argparse
import gzip
import json
import re
import time
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path
from typing import Any

from thinkrate.estimators.answers import ABSTAINED, extract, read_label
from thinkrate.estimators.answers.samples import SampleReader
from thinkrate.estimators.answers.spans import answer_tokens
from thinkrate.estimators.comparable import expectation
from thinkrate.router.grouping import group_answers
from thinkrate.router.query import Query

Row = dict[str, Any]
SCHEMA = {
    "type": "object",
    "properties": {
        "reasoning": {"type": "string"},
        "answer": {"type": "string"},
        "confidence": {"type": "number"},
    },
}
FORMS: dict[str, Row] = {
    "text": {},
    "json": {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    "tool": {
        "tools": [{"type": "function", "function": {"name": "result", "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "result"}},
    },
}


def replies(rows: list[Row], show: bool) -> str:
    started = time.process_time()
    found = [extract(row["text"], row["prompt"]) for row in rows]
    spent = time.process_time() - started
    counts: Counter[str] = Counter()
    pairs = [[row["answer"], answer] for row, answer in zip(rows, found, strict=True)]
    for row, pair, (theirs, ours) in zip(rows, pairs, group_answers(pairs), strict=True):
        kind = "right" if ours == theirs else "unread" if ours is None else "wrong"
        counts[kind] += 1
        if show and kind != "right":
            print(f"  {kind} {pair} {row['text'][-160:]!r}")
    shares = ", ".join(f"{kind} {counts[kind] / len(rows):.1%}" for kind in ("right", "wrong", "unread"))
    return f"{len(rows)} replies, {shares}, {spent / len(rows) * 1e6:.0f} CPU µs each"


def in_form(sample: Row, form: str) -> tuple[str, list[Row]]:
    if form == "text":
        return sample["text"], [{"function": call} for call in sample.get("calls") or ()]
    wrapped = json.dumps({"reasoning": sample["text"], "answer": sample["key"] or "", "confidence": 0.9})
    return (wrapped, []) if form == "json" else ("", [{"function": {"name": "result", "arguments": wrapped}}])


def read_row(row: Row, form: str) -> SampleReader:
    query = Query.parse({"model": "any"} | row["request"] | FORMS[form])
    cascade = len({sample["model"] for sample in row["samples"]}) > 1
    samples = SampleReader(
        query.shape, expected=expectation(query.shape, query.options.comparable), cascade=cascade
    )
    for sample in row["samples"]:
        samples.add(*in_form(sample, form))
    return samples


def facts(rows: list[Row], form: str, show: bool) -> str:
    """A pair is `alike` where two different texts have one group, and neither has free text."""
    read = [read_row(row, form) for row in rows]
    grouped = group_answers([reading.answer for reading in samples.readings] for samples in read)
    tiers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    pairs: Counter[str] = Counter()
    for row, samples, groups in zip(rows, read, grouped, strict=True):
        compared = []
        for index, (sample, reading) in enumerate(zip(row["samples"], samples.readings, strict=True)):
            found = {"samples": True, "invalid": reading.invalid, "free text": reading.free_text}
            if "at" in sample and form == "text":
                found["logprob missed"] = not finds_logprob(samples, index, sample["at"])
            tiers[sample["model"]].update({name: int(value) for name, value in found.items()})
            if show and sum(found.values()) > 1:
                print(" ", [name for name in found if found[name]][1:], repr(samples.replies[index])[-300:])
            if groups[index] is not None and not reading.free_text:
                compared.append((sample, groups[index]))
        for (first, group), (second, other) in combinations(compared, 2):
            if group == other and first["text"].strip() != second["text"].strip():
                pairs["alike"] += 1
                pairs["alike, and only one is right"] += first["right"] != second["right"]
    lines = [
        f"  {tier}: "
        + ", ".join(f"{name} {count / own['samples']:.1%}" for name, count in [*own.items()][1:])
        for tier, own in tiers.items()
    ]
    return "\n".join([f"{len(rows)} questions, pairs {dict(pairs)}", *lines])


def finds_logprob(samples: SampleReader, index: int, at: int) -> bool:
    """Whether the answer's tokens are just the one whose logprob was recorded."""
    text, calls = samples.replies[index]
    tokens = list(re.finditer(r"\s*\w+|\s*\W", text))
    places = answer_tokens(
        samples.readings[index], text, calls, samples.shape, [token[0] for token in tokens]
    )
    return len(places) == 1 and tokens[places[0]].start() <= at < tokens[places[0]].end()


def traffic(rows: list[Row], form: str, show: bool) -> str:
    """Merges and splits count pairs of samples. One is `harmful` where just one of a merged pair is right."""
    started, read = time.process_time(), []
    for row in rows:
        samples = read_row(row, form)
        answers = [reading.answer for reading in samples.readings]
        read.append([*answers, read_label(row["answer"], samples.shape) if row["answer"] else None])
    spent = time.process_time() - started
    counts: Counter[str] = Counter()
    for row, answers, (*groups, label) in zip(rows, read, group_answers(read), strict=True):
        faults, kept = [], []
        for sample, answer, group in zip(row["samples"], answers, groups, strict=False):
            counts["samples"] += 1
            if answer in (None, ABSTAINED):
                faults += [("unread", sample["text"][-120:], sample["key"])] * (sample["key"] is not None)
            elif sample["key"] is None:
                faults.append(("read with no key", sample["text"][-120:], answer))
            else:
                kept.append((sample, answer, group))
                if label is not None and (group == label) != sample["right"]:
                    faults.append((f"graded {'wrong' if sample['right'] else 'right'}", answer, answers[-1]))
        for (first, ours, group), (second, theirs, other) in combinations(kept, 2):
            counts["pairs"] += 1
            if (group == other) != (first["key"] == second["key"]):
                harmful = "harmful " * (group == other and first["right"] != second["right"])
                faults.append(
                    (
                        harmful + ("merged" if group == other else "split"),
                        ours,
                        theirs,
                        first["key"],
                        second["key"],
                    )
                )
        counts.update(fault[0] for fault in faults)
        for fault in dict.fromkeys(faults) if show else ():
            print(" ", *(repr(part)[:130] for part in fault), sep=" | ")
    return f"{dict(counts)}, {spent / counts['samples'] * 1e6:.0f} CPU µs a sample"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=("replies", "traffic", "facts"))
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--form", choices=FORMS, default="text")
    parser.add_argument("--show", action="store_true", help="print each disagreement")
    arguments = parser.parse_args()
    for path in arguments.files:
        with gzip.open(path, "rt") as lines:
            rows = [row for line in lines if "tiers" not in (row := json.loads(line))]
        if arguments.kind == "replies":
            print(path.name, replies(rows, arguments.show))
        else:
            measure = traffic if arguments.kind == "traffic" else facts
            print(path.name, measure(rows, arguments.form, arguments.show))


if __name__ == "__main__":
    main()
