"""The Berkeley Function Calling Leaderboard's single and parallel calls, as its own checker graded them."""

import json
from collections.abc import Iterator
from random import Random

from benchmarks.sources.recipe import Recipe, greedy
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Call, Json, Question, Sample

SOURCE = Source("HuanzhiMao/BFCL-Result", "b4adfc9be5e0c65e8dbb1340c689688eb92a9379")
RUN = "2024-08-11"
CATEGORIES = ("simple", "multiple_function", "parallel_function", "parallel_multiple_function")
TIERS = {"gpt-4o-mini": (0.15, 0.6), "mistral-nemo": (0.3, 0.3), "gpt-4o": (2.5, 10)}
FOLDERS = {
    "gpt-4o-mini": "gpt-4o-mini-2024-07-18-FC",
    "mistral-nemo": "open-mistral-nemo-2407-FC-Any",
    "gpt-4o": "gpt-4o-2024-08-06-FC",
}
QUESTIONS_FROM = (
    "NousResearch_Hermes-2-Theta-Llama-3-70B",
    "deepseek-ai_deepseek-coder-6.7b-instruct",
    "databricks-dbrx-instruct",
)
"""The repository holds a question only beside a failure. Between them, these three failed every one."""
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def questions(clone: Clone) -> Iterator[Question]:
    for category in CATEGORIES:
        prompts = {id: prompt for each in QUESTIONS_FROM for id, prompt in _failed(clone, each, category)}
        samples: dict[str, list[Sample]] = {}
        for model, folder in FOLDERS.items():
            failed = dict(_failed(clone, folder, category))
            path = f"{RUN}/result/{folder}/gorilla_openfunctions_v1_test_{category}_result.json"
            for row in clone.json_lines(path):
                samples.setdefault(row["id"], []).append(_sample(model, row, right=row["id"] not in failed))
        for id, own in samples.items():
            functions = prompts[id]["function"]
            tools = [_tool(each) for each in (functions if isinstance(functions, list) else [functions])]
            yield Question(id, greedy(prompts[id]["question"], tools=tools), _right_calls(id, own), own)


def _failed(clone: Clone, folder: str, category: str) -> list[tuple[str, Json]]:
    _totals, *failures = clone.json_lines(f"{RUN}/score/{folder}/{category}_score.json")
    return [(row["prompt"]["id"], row["prompt"]) for row in failures]


def _sample(model: str, row: Json, right: bool) -> Sample:
    counts = row["input_token_count"], max(1, row["output_token_count"])
    if isinstance(row["result"], str):
        return Sample(model, row["result"], *counts, None, right)
    calls = tuple(Call(name, arguments) for call in row["result"] for name, arguments in call.items())
    # Neither the order of calls and arguments matters, nor whether a number is written as a float.
    each = [json.dumps([c.name, json.loads(c.arguments, parse_int=float)], sort_keys=True) for c in calls]
    return Sample(model, "", *counts, "\n".join(sorted(each)), right, calls)


def _right_calls(id: str, samples: list[Sample]) -> str | None:
    """A right reply stands for the answer. Several can be right, so it is drawn, to favour no tier."""
    right = [sample for sample in samples if sample.right]
    if not right:
        return None
    calls = Random(id).choice(right).calls
    return json.dumps([{"name": call.name, "arguments": json.loads(call.arguments)} for call in calls])


def _tool(function: Json) -> Json:
    """As the leaderboard sent it: names have no dots, and types are JSON Schema's."""
    fixed = {"name": function["name"].replace(".", "_"), "parameters": _schema(function["parameters"])}
    return {"type": "function", "function": function | fixed}


def _schema(schema: Json) -> Json:
    fixed = dict(schema)
    if "type" in schema:
        fixed["type"] = JSON_TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        fixed["items"] = _schema(schema["items"])
    if "properties" in schema:
        fixed["properties"] = {name: _schema(each) for name, each in schema["properties"].items()}
    return fixed


RECIPES = {"cascade-tools": Recipe(SOURCE, TIERS, questions)}
