"""Train the policy that ships with the package, and cross-validate it for the dashboard.

    python -m training.shipped TRACES EXAMS
    python -m training.shipped TRACES EXAMS --without exams --out policy

TRACES is a folder of files named like `aime.gpt-oss-20b.jsonl.gz`, of which only the sets that have a licence
are read. EXAMS is recorded traffic: each line has a `request`, its `answer`, and `samples` with their `text`.

`--without` leaves out a data set or a model, so that it can be scored fairly. The reasoning models answered
the same questions, so leaving out one of them hides its samples, and not the questions.
"""

import argparse
import gzip
import json
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import replace

from thinkrate.estimators.answers import read_label, read_together, shape_of
from thinkrate.estimators.records import Sample
from thinkrate.policies.policy import versioned
from thinkrate.router.files.policies import save_policy
from thinkrate.router.files.text import replacing
from thinkrate.router.files.traces import Trace, read_traces
from thinkrate.router.offline.evaluation.run import Protocol, evaluate
from thinkrate.router.offline.evaluation.scorecard import encode_evaluation
from thinkrate.router.offline.training.run import train
from thinkrate.router.replay.datasets import Question, questions_from

SHIPPED = Path(__file__).parent.parent / "router" / "shipped"
SETS = ("aime", "gpqa", "math500")
CREDIT = (
    "Recordings: jkomiyama/BoInf-code-publish, commit fbcb097 (MIT licence), and "
    "matthewrenze/jhu-llm-temperature, commit b00cfb6 (BSD 2-Clause licence). "
    "Questions and answers: the authors of AIME, GPQA, MATH and of the ten exams in the second."
)


def licensed(folder: Path) -> list[Path]:
    return sorted(path for name in SETS for path in folder.glob(f"{name}.*.jsonl.gz"))


def traffic_traces(path: Path) -> Iterator[Trace]:
    """One model's recorded traffic, with its answers as the router reads them."""
    with gzip.open(path, "rt") as lines:
        rows = [row for line in lines if "tiers" not in (row := json.loads(line))]
    for row in rows:
        messages, recorded = row["request"]["messages"], row["samples"]
        shape = shape_of(row["request"], [(message["role"], message["content"]) for message in messages])
        answers = read_together(shape, [(sample["text"], []) for sample in recorded])
        yield Trace(
            row["id"],
            [Sample(s["tokens"], own, correct=s["right"]) for s, own in zip(recorded, answers, strict=True)],
            messages=messages,
            answer=read_label(row["answer"], shape),
            model=recorded[0]["model"],
            dataset=path.name.partition(".")[0],
        )


def training_questions(traces: Path, exams: Path, without: Collection[str]) -> list[Question]:
    every = [*read_traces(licensed(traces), texts=False), *traffic_traces(exams)]
    if unknown := set(without) - {name for trace in every for name in (trace.dataset, trace.model)}:
        raise SystemExit(f"There is no data set or model named {', '.join(sorted(unknown))}.")
    return questions_from(t for t in every if t.dataset not in without and t.model not in without)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("traces", type=Path)
    parser.add_argument("exams", type=Path)
    parser.add_argument("--without", action="append", default=[], metavar="NAME", help="may be repeated")
    parser.add_argument("--out", type=Path, default=SHIPPED)
    parser.add_argument("--repeats", type=int, default=4, help="of the cross-validation; 0 to skip it")
    args = parser.parse_args()
    if args.without and args.out == SHIPPED:
        parser.error("--without needs --out, as the shipped policy leaves nothing out")
    questions = training_questions(args.traces, args.exams, args.without)
    sources = sorted({f"{question.dataset}.{question.model}" for question in questions})
    # How often these models were right on these questions says nothing of a user's traffic.
    policy = versioned(replace(train(questions, sources=sources, credit=CREDIT), labels=None))
    save_policy(policy, args.out)
    print(policy.version, policy.card.verdict)
    if args.repeats and not args.without:
        held_out = evaluate(
            questions, None, Protocol(folds=3, repeats=args.repeats, sweep=True, workers=1), train=train
        )
        with replacing(args.out / "evaluation.json") as file:
            file.write(encode_evaluation(held_out))


if __name__ == "__main__":
    main()
