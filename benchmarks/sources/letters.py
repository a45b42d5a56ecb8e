"""MMLU and MedMCQA, answered with one letter that has a logprob."""

import ast
import io
import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.sources.recipe import Recipe, greedy, priced_by_size, reply
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Json, Prices, Question

SOURCE = Source("mzelling/rational-llm-cascades", "0d9c8610de48960420ec2352855555a8c1e2c52f")
LETTERS = "ABCD"


class Response:
    """Takes the attributes of the source's own class."""


class DataUnpickler(pickle.Unpickler):
    """A pickle can run any code that it names, so only what these files need is allowed."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "ChainResponse":
            return Response
        if (module, name) == ("numpy", "dtype"):
            return np.dtype
        if module.startswith("numpy.") and name == "scalar":
            return lambda kind, data: np.frombuffer(data, kind).item()
        raise pickle.UnpicklingError(f"{module}.{name} is not data.")


def questions(exam: str, chain: str, tiers: Prices, clone: Clone) -> Iterator[Question]:
    prompts, folder = _strings(clone.read(f"benchmarks/code/{exam}.py")), f"benchmarks/data/{exam}"
    for split in ("train", "test"):
        rows = _load(clone, f"{folder}/{exam}_{split}.pkl")
        results = _load(clone, f"{folder}/chain_results/{exam}_full_{chain}_chain_results_{split}.pkl")
        responses = results["chain_responses"]
        # Each response is stored once for every model of the chain.
        responses = responses[:: len(responses[0].all_model_names)]
        for number, (row, response) in enumerate(zip(rows, responses, strict=True)):
            choices, answer = _choices(row)
            user = prompts[f"{exam}_zeroshot_prompt"].format(question=row["question"], choices=choices)
            request = greedy(user, prompts[f"{exam}_system_prompt"])
            samples = []
            for model in tiers:
                place = response.all_model_names.index(model)
                text, logprob = response.all_answers[place], round(response.all_confidences[place], 7)
                key = text[0] if text[0] in LETTERS else None
                samples.append(reply(request, model, text, key, key == answer, logprob=logprob, at=0))
            yield Question(f"{split}-{number}", request, answer, samples)


def _load(clone: Clone, path: str) -> Any:
    return DataUnpickler(io.BytesIO(clone.read(path))).load()


def _strings(script: bytes) -> dict[str, str]:
    """The constants that a script assigns at its top level. Its prompts are among them."""
    assignments = [node for node in ast.parse(script).body if isinstance(node, ast.Assign)]
    return {
        ast.unparse(node.targets[0]): node.value.value
        for node in assignments
        if isinstance(node.value, ast.Constant)
    }


def _choices(row: Json) -> tuple[str, str]:
    """The options as the prompt lists them, and the right letter."""
    if "choices" in row:
        options, right = row["choices"], row["answer"]
    else:
        options, right = [row[f"op{letter}"] for letter in LETTERS.lower()], row["cop"]
    lines = [f"{letter}: {option}" for letter, option in zip(LETTERS, options, strict=True)]
    return "\n".join(lines), LETTERS[right]


HOSTED = {"gpt-4o-mini": (0.15, 0.6), "gpt-4o": (2.5, 10)}
LLAMAS = {f"llama3.1-{size}b": priced_by_size(size) for size in (8, 70, 405)}
RECIPES = {
    "label-mmlu": Recipe(SOURCE, HOSTED, partial(questions, "mmlu", "qwen_oai", HOSTED)),
    "label-medical": Recipe(SOURCE, LLAMAS, partial(questions, "medmcqa", "llama", LLAMAS)),
}
