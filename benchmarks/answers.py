"""Agreement of extraction and grouping with recorded traces, and their CPU cost.

python benchmarks/answers.py TRACES... [--show]
"""

import argparse
import gzip
import json
import os
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

from thinkrate.estimators.answers import extract
from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.router.grouping import group_answers

Question = dict[str, Any]


def cpu_seconds() -> float:
    """This process and the workers that it has closed."""
    return sum(os.times()[:4])


def grouping(questions: list[Question], show: bool) -> str:
    started = cpu_seconds()
    grouped = group_answers([[q["answer"], *(s["answer"] for s in q["samples"])] for q in questions])
    spent = cpu_seconds() - started
    counts: Counter[str] = Counter()
    for question, (_, *groups) in zip(questions, grouped, strict=True):
        ours, theirs = {0: question["answer"]}, {0: question["answer"]}
        differences: Counter[tuple[str, str, str]] = Counter()
        for sample, group in zip(question["samples"], groups, strict=True):
            if group is None:
                continue
            answer = sample["answer"]
            our_first, their_first = (
                ours.setdefault(group, answer),
                theirs.setdefault(sample["group"], answer),
            )
            counts["answers"] += 1
            counts["graded otherwise"] += (group == 0) != (sample["group"] == 0)
            if our_first != their_first:
                kind = "split" if our_first == answer else "merged"
                counts[kind] += 1
                differences[kind, answer, their_first if kind == "split" else our_first] += 1
        for difference, times in differences.items() if show else ():
            print(f"  {question['id']} x{times}", *(part[:70] for part in difference), sep=" | ")
    return f"{dict(counts)}, {spent:.1f} CPU s"


def extraction(questions: list[Question], show: bool) -> str:
    samples = [(q["prompt"], s) for q in questions for s in q["samples"]]
    # A trace does not say how a sample ended; those that never left their thinking were cut.
    samples = [(prompt, sample) for prompt, sample in samples if all(split_thinking(sample["text"]))]
    started = time.process_time()
    found = [extract(sample["text"], prompt) for prompt, sample in samples]
    spent = time.process_time() - started
    pairs = [[sample["answer"], answer] for (_, sample), answer in zip(samples, found, strict=True)]
    counts: Counter[str] = Counter()
    for pair, (theirs, ours), (_, sample) in zip(pairs, group_answers(pairs), samples, strict=True):
        kind = (
            "same" if ours == theirs else "missed" if ours is None else "extra" if theirs is None else "other"
        )
        if kind != "same" and r"\boxed" not in split_thinking(sample["text"])[1]:
            kind += ", no box"
        counts[kind] += 1
        if show and kind != "same":
            print(f"  {kind} {pair} {sample['text'][-120:]!r}")
    return f"{dict(counts)}, {spent / len(samples) * 1e6:.0f} CPU µs each"


def unboxed(questions: list[Question]) -> str:
    """How often the same answer is found in a real reply once its boxes are removed."""
    pairs = []
    for question in questions:
        for sample in question["samples"]:
            thinking, visible = split_thinking(sample["text"])
            if thinking and r"\boxed" in visible:
                bare = re.sub(r"\\boxed(?=\{)", r"\\mathbf", visible)
                bare = re.sub(r"\\mathbf\{([^{}]*)\}", r"\1", bare)
                pairs.append([extract(visible), extract(bare, question["prompt"])])
    return f"{sum(boxed == bare for boxed, bare in group_answers(pairs))} of {len(pairs)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path, help="gzipped traces whose samples have a `group`")
    parser.add_argument("--show", action="store_true", help="print each disagreement")
    arguments = parser.parse_args()
    for path in arguments.traces:
        with gzip.open(path, "rt") as lines:
            questions = [json.loads(line) for line in lines]
        if "text" in questions[0]["samples"][0]:
            print(path.name, "extraction", extraction(questions, arguments.show))
            print(path.name, "without boxes", unboxed(questions))
        else:
            print(path.name, "grouping", grouping(questions, arguments.show))


if __name__ == "__main__":
    main()
