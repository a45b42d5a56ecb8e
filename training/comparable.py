"""Fit the weights of thinkrate.estimators.comparable: python -m training.comparable TRACES.

The data is about 2,000 model-labelled lines in `prompts/`, one prompt a line with \\n for a line break, and
the 560 AIME and MATH-500 prompts in TRACES. Those are the work of the authors of AIME and MATH, as recorded
in jkomiyama/BoInf-code-publish (MIT), and are not in this repository. After tuning against
`prompts/held_out/`, move it into the training files and write a new one.
"""

import gzip
import json
import random
from dataclasses import dataclass, replace
from pathlib import Path

import cyclopts
import msgspec
import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from thinkrate.estimators.comparable import FORMAT, THRESHOLD, Logistic, Weights, features, scale

PROMPTS = Path(__file__).parent / "prompts"
SHIPPED = Path(__file__).parent.parent / "estimators/shipped/comparable.json"
INVERSE_PENALTY = 20.0
SMALLEST_WEIGHT = 0.08
FILLS_PER_FRAME = 12


@dataclass(frozen=True)
class Example:
    text: str
    label: bool
    source: str
    weight: float = 1.0
    origin: str = ""
    """The prompt that this one was built around, which cross-validation keeps in the same fold."""


def read_prompts(name: str) -> list[str]:
    lines = (PROMPTS / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [line.replace("\\n", "\n") for line in lines]


def trace_prompts(traces: Path, benchmark: str) -> list[str]:
    prompts: set[str] = set()
    for path in traces.glob(f"{benchmark}.*.jsonl.gz"):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            prompts.update(json.loads(line)["prompt"] for line in lines)
    if not prompts:
        raise SystemExit(f"{traces} holds no {benchmark}.*.jsonl.gz file.")
    return sorted(prompts)


def labelled(name: str, label: bool, weight: float = 1.0) -> list[Example]:
    return [Example(text, label, name, weight) for text in read_prompts(name)]


def framed(name: str, label: bool, rng: random.Random) -> list[Example]:
    """Problems and documents set inside instructions, so that the instruction decides the label."""
    problems, documents = read_prompts("comparable"), read_prompts("documents")
    examples = []
    for frame in read_prompts(name) * FILLS_PER_FRAME:
        problem, other = rng.sample(problems, 2)
        document = "\n\n".join(rng.sample(documents, rng.choice([1, 1, 2, 5])))
        text = frame.replace("{problem}", problem).replace("{other}", other).replace("{document}", document)
        examples.append(Example(text, label, name, 0.4, problem if "{problem}" in frame else frame))
    return examples


def system_sentences(wanted: str) -> list[Example]:
    """Weighted against the wanted kind, since one false alarm would spoil every request under a prompt."""
    return [
        Example(text.rstrip("."), name == wanted, name, 0.3 if name == wanted else 1.0)
        for name in ("system_neutral", "system_comparable", "system_open")
        for text in read_prompts(name)
    ]


def training_sets(traces: Path) -> dict[str, list[Example]]:
    rng = random.Random(0)
    maths = trace_prompts(traces, "aime") + trace_prompts(traces, "math500")
    asks = [
        *labelled("open", False),
        *labelled("comparable", True, 1.5),
        *framed("frames_open", False, rng),
        *framed("frames_comparable", True, rng),
        *(Example(text, True, "traces", 0.25) for text in maths),
    ]
    standalone = [replace(e, label=False) for e in asks]
    return {
        "asks": [*asks, *labelled("follow_up", False, 0.2)],
        "follows": [*standalone, *labelled("follow_up", True, 10.0)],
        "system_asks": system_sentences("system_comparable"),
        "system_forbids": system_sentences("system_open"),
    }


def fit(examples: list[Example]) -> Logistic:
    vectorizer = DictVectorizer()
    rows = vectorizer.fit_transform(
        {name: scale(group) for group in features(e.text) for name in group} for e in examples
    )
    repeated = np.flatnonzero(np.bincount(rows.indices) > 1)
    rows = rows[:, repeated]
    labels, counts = np.array([e.label for e in examples]), np.array([e.weight for e in examples])

    # A feature that is lopsided between the classes is stretched, and so penalised less.
    yes, no = ((rows > 0).T @ (counts * side) + 0.5 for side in (labels, ~labels))
    stretch = np.sqrt(np.abs(np.log(yes / yes.sum() * no.sum() / no)))

    model = LogisticRegression(C=INVERSE_PENALTY, max_iter=1000, tol=1e-6)
    model.fit(rows.multiply(stretch).tocsr(), labels, sample_weight=counts)
    weights = {
        vectorizer.feature_names_[column]: round(float(weight), 2)
        for column, weight in zip(repeated, model.coef_[0] * stretch, strict=True)
        if abs(weight) >= SMALLEST_WEIGHT
    }
    return Logistic(round(float(model.intercept_[0]), 2), weights)


def cross_validate(examples: list[Example]) -> list[tuple[Example, float]]:
    scored = []
    for train, test in GroupKFold(5).split(examples, groups=[e.origin or e.text for e in examples]):
        model = fit([examples[i] for i in train])
        scored += [(examples[i], model(features(examples[i].text))) for i in test]
    return scored


def main(traces: Path, *, out: Path = SHIPPED, validate: bool = False) -> None:
    """Fit the shipped weights.

    Parameters
    ----------
    traces
        A folder with aime.*.jsonl.gz and math500.*.jsonl.gz. No other file in it is read.
    out
        Where to write the weights.
    validate
        Print five-fold accuracy by source, and write nothing.
    """
    sets = training_sets(traces)
    if not validate:
        weights = Weights(FORMAT, **{name: fit(examples) for name, examples in sets.items()})
        out.write_bytes(msgspec.json.encode(weights) + b"\n")
        return
    for name, examples in sets.items():
        scored = cross_validate(examples)
        for source in sorted({e.source for e in examples}):
            right = [(p >= THRESHOLD) == e.label for e, p in scored if e.source == source]
            print(f"{name:15} {source:26} {sum(right):4}/{len(right):<4} {np.mean(right):.1%}")


if __name__ == "__main__":
    cyclopts.run(main)
