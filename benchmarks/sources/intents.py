"""Banking77's messages: as one of 77 intents, and as a flag for two of them. The prompts are ours."""

import json
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.sources.recipe import Recipe, greedy, reply
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Json, Question

SOURCE = Source("stoyian/OCaTS", "26d5acf9298ef0336041b4ab6fada39d23ab5b70")
TIERS = {"gpt-3.5-turbo": (1.5, 2), "gpt-4": (30, 60)}
COLUMNS = {"gpt-3.5-turbo": "gpt35-label_rep", "gpt-4": "gpt-label"}
INTENTS = range(78)
"""The last stands for a reply that named none of the 77."""
FRAUD = (16, 20)
"""A card payment, and a cash withdrawal, that the customer does not recognise."""


def questions(system: str, label_of: Callable[[int], str], clone: Clone) -> Iterator[Question]:
    labels = list(dict.fromkeys(map(label_of, INTENTS)))
    for number, row in enumerate(clone.csv("data/raw/banking77/test.csv")):
        request = greedy(row["text"].strip(), system, response_format=_format(labels))
        answer, samples = label_of(int(row["label"])), []
        for model, column in COLUMNS.items():
            label = label_of(int(row[column]))
            samples.append(reply(request, model, json.dumps({"label": label}), label, label == answer))
        yield Question(str(number), request, answer, samples, label=answer)


def _format(labels: list[str]) -> Json:
    schema = {
        "type": "object",
        "properties": {"label": {"type": "string", "enum": labels}},
        "required": ["label"],
        "additionalProperties": False,
    }
    return {"type": "json_schema", "json_schema": {"name": "result", "strict": True, "schema": schema}}


def _intent(number: int) -> str:
    return f"intent_{number}"


def _flag(number: int) -> str:
    return "fraud" if number in FRAUD else "ok"


NAME_IT = "Say what this customer wants from the bank."
FLAG_IT = "Say whether this customer reports a payment or a withdrawal that someone else made."
RECIPES = {
    "label-intent": Recipe(SOURCE, TIERS, partial(questions, NAME_IT, _intent)),
    "rare-fraud": Recipe(SOURCE, TIERS, partial(questions, FLAG_IT, _flag)),
}
