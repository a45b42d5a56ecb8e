"""A workload: questions with graded replies of real models, and how they are dealt and split.

Its file is gzipped JSON lines. The first gives each tier's prices, as `{"tiers": {"small": [0.15, 0.6]}}`,
and each of the others is a `Question`. Traces of one model can be read as a workload too, if each sample has
a `group` that equal answers share, with 0 for the right one.
"""

import argparse
import gzip
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import msgspec
from msgspec import Struct, field

FOLDER = Path("build/workloads")
SUFFIX = ".jsonl.gz"
CHARACTERS_A_TOKEN = 3.7

Json = dict[str, Any]
Prices = dict[str, tuple[float, float]]
"""Each tier's price for a million prompt tokens and for as many completion tokens. The reference is last."""


class Call(Struct, frozen=True):
    name: str
    arguments: str


class Sample(Struct, frozen=True, omit_defaults=True):
    model: str
    text: str
    prompt_tokens: int
    tokens: int
    key: str | int | None
    """The same for equal answers. It and `right` grade a reply, and the router sees neither."""
    right: bool
    calls: tuple[Call, ...] = ()
    logprob: float | None = None
    at: int | None = None
    """Where in `text` the token that has the logprob is."""


class Question(Struct, frozen=True, omit_defaults=True):
    id: str
    request: Json
    answer: str | None
    samples: list[Sample]
    group: str | None = None
    """Questions of one group are never split between the halves."""
    label: str | None = field(default=None, name="class")

    def deal(self, tier: str, turn: int) -> list[Sample]:
        """A tier's samples in the order in which one pass gets them, whoever asks."""
        own = [sample for sample in self.samples if sample.model == tier]
        return Random(f"{self.id} {tier} {turn}").sample(own, len(own))


class Workload(Struct, frozen=True):
    tiers: Prices
    questions: list[Question]

    @property
    def reference(self) -> str:
        return list(self.tiers)[-1]

    @property
    def is_cascade(self) -> bool:
        return len(self.tiers) > 1

    def depth(self, tier: str) -> int:
        """How many samples of this tier every question has."""
        return min(sum(sample.model == tier for sample in each.samples) for each in self.questions)

    def cost(self, sample: Sample, tokens: float | None = None) -> float:
        """Of the whole sample, or of one that was stopped after `tokens`."""
        prompt, completion = self.tiers[sample.model]
        return prompt * sample.prompt_tokens + completion * (sample.tokens if tokens is None else tokens)

    def halves(self) -> tuple[list[Question], list[Question]]:
        shuffled = Random(0).sample(self.questions, len(self.questions))
        groups = list(dict.fromkeys(question.group or question.id for question in shuffled))
        first = set(groups[::2])
        return (
            [question for question in self.questions if (question.group or question.id) in first],
            [question for question in self.questions if (question.group or question.id) not in first],
        )


def prompt_of(request: Json) -> str:
    """What tells one question's request from another's."""
    return json.dumps([request["messages"], request.get("tools")], sort_keys=True)


def estimated_tokens(*texts: str) -> int:
    return max(1, round(sum(map(len, texts)) / CHARACTERS_A_TOKEN))


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workloads",
        type=Path,
        default=FOLDER,
        metavar="FOLDER",
        dest="folder",
        help="where the workloads are, at any depth (default: %(default)s)",
    )


def files_of(name: str, folder: Path) -> list[Path]:
    """The file with this name, or else the traces of a model of this name, as in `aime.NAME.jsonl.gz`."""
    return sorted(folder.rglob(name + SUFFIX))[:1] or sorted(folder.rglob(f"*.{name}{SUFFIX}"))


def find(name: str, folder: Path) -> list[Path]:
    """The files of a workload that is given by its name or by its path."""
    if name.endswith(SUFFIX):
        files = [Path(name)] if Path(name).is_file() else []
    else:
        files = files_of(name, folder)
    if not files:
        raise SystemExit(
            f"{name} is no file, and no workload in {folder}. `python -m benchmarks.sources` builds them."
        )
    return files


def read(files: Sequence[Path]) -> Workload:
    lines = [line for path in files for line in gzip.decompress(path.read_bytes()).splitlines()]
    rows = [msgspec.json.decode(line) for line in lines]
    if "tiers" not in rows[0]:
        return Workload({"model": (0, 1)}, [_from_trace(row) for row in rows])
    return msgspec.convert({"tiers": rows[0]["tiers"], "questions": rows[1:]}, Workload)


def write(path: Path, tiers: Prices, questions: Iterable[Question]) -> None:
    lines = msgspec.json.Encoder().encode_lines([{"tiers": tiers}, *questions])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(lines, mtime=0))


def _from_trace(trace: Json) -> Question:
    """A trace has no text, so each reply is a line that ends in its answer."""

    def sample(own: Json) -> Sample:
        ending = f"\\boxed{{{own['answer']}}}" if own["answer"] else "The next step is to"
        text = f"This took {own['tokens']} tokens.\n\n{ending}"
        return Sample("model", text, 0, own["tokens"], key=own["group"], right=own["group"] == 0)

    request: Json = {"messages": [{"role": "user", "content": trace["prompt"]}]}
    if "text withheld" in trace["prompt"]:  # GPQA's placeholder does not show that it has one answer.
        request["thinkrate"] = {"comparable": True}
    return Question(trace["id"], request, trace["answer"], [sample(own) for own in trace["samples"]])
