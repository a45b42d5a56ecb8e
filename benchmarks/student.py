"""What the student tier can answer on a `label-` or `rare-` workload, offline, and TRACER beside it.

    python -m benchmarks.student label-intent rare-fraud label-mmlu
    python -m venv build/tracer && build/tracer/bin/pip install tracer-llm==0.3.3
    python -m benchmarks.student label-intent --tracer build/tracer/bin/python

Each learns from the reference's answers on one half and serves the other, learning no more; then the halves
swap. The student's threshold is chosen from its held-out answers on the half that it learned from. TRACER
gets the same embeddings, and chooses its own. No guard runs, and 2% is added to both costs for audits.
"""

import argparse
import asyncio
import json
import math
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.tables import table
from benchmarks.workload import Question, Sample, Workload, add_folder_option, find, read
from thinkrate.estimators.student.vectors import Vectors, unit
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.student.encoder import TextEncoder
from thinkrate.router.execution.student.local_encoder import DEFAULT_ENCODER, LocalEncoder
from thinkrate.router.execution.student.students import Students
from thinkrate.router.query import Query
from thinkrate.router.tasks.registry import TaskKey

KEY = TaskKey("local", "main", "labels")
AUDITS = 0.02
CHANGED = (0.005, 0.01, 0.015, 0.017, 0.02, 0.03, 0.04, 0.05, 0.07, 0.1)
MISSED = (0, 0.02, 0.05, 0.1)
RARE = 0.05
AGREEMENTS = (0.98, 0.97, 0.95, 0.93, 0.9, 0.85)
HEADER = ("Setting", "Answered", "Changed", "Times cheaper", "Points", "Worst class")

Served = dict[str, str | None]
"""By a question's id, the reply that was given in the reference's place, if any."""


class Offer(NamedTuple):
    question: Question
    text: str | None
    margin: float


class Remembering:
    """An encoder that embeds each text once."""

    parallel = 1

    def __init__(self, encoder: TextEncoder) -> None:
        self.name, self._encoder = encoder.name, encoder
        self._known: dict[str, Vectors] = {}

    async def embed(self, text: str, key: str, *, urgent: bool) -> Vectors:
        if text not in self._known:
            self._known[text] = await self._encoder.embed(text, key, urgent=urgent)
        return self._known[text]

    def close(self) -> None:
        pass


def query_of(question: Question) -> Query:
    return Query.parse(question.request | {"model": "main"})


def reply_of(text: str) -> Reply:
    reply = Reply()
    reply.add({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
    return reply


def reference(workload: Workload, question: Question) -> Sample:
    return next(sample for sample in question.samples if sample.model == workload.reference)


def value(text: str) -> str:
    return str(json.loads(text)["label"]) if text.startswith("{") else text.strip()


async def offers(
    workload: Workload, encoder: TextEncoder, seen: list[Question], scored: list[Question]
) -> tuple[list[Offer], list[Offer]]:
    """The student's held-out answers to the questions that it learned from, and its answers to the others."""
    students = Students(encoder)
    for question in seen:
        students.learn(KEY, query_of(question), reply_of(reference(workload, question).text))
    await students.settle()
    hashes = [query_of(question).stored_question for question in seen]
    held = await students.held_out(KEY, students.lesson_of(KEY, query_of(seen[-1])), hashes)
    answers = [await students.answer(KEY, query_of(question)) for question in scored]
    if reason := students.why_not(KEY):
        print(f"The student stands aside: {reason}")
    await students.close()
    return (
        [Offer(question, *held[own]) for question, own in zip(seen, hashes, strict=True) if own in held],
        [Offer(each, *(given or (None, 0))[:2]) for each, given in zip(scored, answers, strict=True)],
    )


def threshold(workload: Workload, held: list[Offer], allowed: float, among: Sequence[str] = ()) -> float:
    """The least margin at which at most this share of the reference's answers change: all, or some labels."""
    counted = [each for each in held if not among or value(reference(workload, each.question).text) in among]
    changed = [each for each in counted if each.text not in (None, reference(workload, each.question).text)]
    margins = sorted((each.margin for each in changed), reverse=True)
    room = math.floor(allowed * len(counted))
    return margins[room] if room < len(margins) else 0


def row(workload: Workload, setting: str, served: Served) -> list[str]:
    spent = whole = 0.0
    changed, gains, sizes = 0, Counter[str | None](), Counter[str | None]()
    for question in workload.questions:
        own, text = reference(workload, question), served[question.id]
        whole += workload.cost(own)
        spent += workload.cost(own) * (AUDITS + (text is None))
        sizes[question.label] += 1
        if text is not None:
            changed += value(text) != value(own.text)
            gains[question.label] += (value(text) == question.answer) - own.right
    count, worst = len(served), min(gains[label] / size for label, size in sizes.items())
    shares = (sum(text is not None for text in served.values()) / count, changed / count)
    points = (f"{100 * gain:+.1f}" for gain in (gains.total() / count, worst))
    return [setting, *(f"{share:.1%}" for share in shares), f"{whole / spent:.2f}", *points]


async def student_rows(workload: Workload, encoder: TextEncoder) -> list[list[str]]:
    halves = workload.halves()
    runs = [await offers(workload, encoder, seen, scored) for seen, scored in (halves, halves[::-1])]
    labels = Counter(value(reference(workload, question).text) for question in workload.questions)
    rare = [label for label, count in labels.items() if count < RARE * labels.total()]
    settings: dict[str, tuple[float, Sequence[str]]] = {
        f"changing {each:.1%}": (each, ()) for each in CHANGED
    }
    if rare and len(labels) == 2:
        settings = {f"missing {each:.0%} of the rare label": (each, rare) for each in MISSED} | settings
    rows = []
    for name, setting in settings.items():
        served: Served = {}
        for held, answers in runs:
            least = threshold(workload, held, *setting)
            served |= {each.question.id: each.text if each.margin > least else None for each in answers}
        rows.append(row(workload, f"Student, {name}", served))
    return rows


async def tracer_rows(workload: Workload, encoder: TextEncoder, python: Path) -> list[list[str]]:
    async def embedded(questions: list[Question]) -> Vectors:
        texts = [query_of(question).turns[-1][1].strip() for question in questions]
        return unit(np.stack([await encoder.embed(text, "", urgent=False) for text in texts]))

    halves, served = workload.halves(), {agreement: Served() for agreement in AGREEMENTS}
    for seen, scored in (halves, halves[::-1]):
        with tempfile.TemporaryDirectory() as folder:
            labels = [reference(workload, question).text for question in seen]
            np.savez(
                Path(folder, "given"), seen=await embedded(seen), scored=await embedded(scored), labels=labels
            )
            command = [python, Path(__file__).with_name("student_tracer.py"), folder, *map(str, AGREEMENTS)]
            done = await asyncio.to_thread(subprocess.run, command, stdout=subprocess.PIPE, check=True)
        for agreement, texts in zip(AGREEMENTS, json.loads(done.stdout.splitlines()[-1]), strict=True):
            served[agreement] |= {question.id: text for question, text in zip(scored, texts, strict=True)}
    return [row(workload, f"TRACER, agreeing on {agreement:.0%}", own) for agreement, own in served.items()]


async def compare(args: argparse.Namespace) -> None:
    encoder = Remembering(LocalEncoder(args.encoder))
    for name in args.names:
        workload = read(find(name, args.folder))
        print(name)
        rows = await student_rows(workload, encoder)
        rows += await tracer_rows(workload, encoder, args.tracer) if args.tracer else []
        print(table(HEADER, rows), flush=True)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--tracer", type=Path, metavar="PYTHON", help="an interpreter that has tracer-llm")
    add_folder_option(parser)
    asyncio.run(compare(parser.parse_args(arguments)))


if __name__ == "__main__":
    main(sys.argv[1:])
