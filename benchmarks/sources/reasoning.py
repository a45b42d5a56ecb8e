"""ZeroEval's GSM8K, hardest MATH and CRUXEval, answered in JSON that the prompt asks for."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from benchmarks.sources.recipe import Recipe, greedy, priced_by_size, reply
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Question

SOURCE = Source("WildEval/ZeroEval", "8c1485edf12c6efb5f69135a562927c5ad484059")
MODELS = {
    "gemini-1.5-flash": ("gemini-1.5-flash", (0.075, 0.3)),
    "deepseek-v2.5": ("deepseek-v2.5-0908", (0.14, 0.28)),
    "gpt-4o-mini": ("gpt-4o-mini-2024-07-18", (0.15, 0.6)),
    "gpt-4o": ("gpt-4o-2024-08-06", (2.5, 10)),
    "claude-3.5-sonnet": ("claude-3-5-sonnet-20241022", (3, 15)),
    "llama-3.1-8b": ("Meta-Llama-3.1-8B-Instruct", priced_by_size(8)),
    "gemma-2-9b": ("gemma-2-9b-it", priced_by_size(9)),
    "llama-3.1-70b": ("Meta-Llama-3.1-70B-Instruct", priced_by_size(70)),
    "llama-3.1-405b": ("Llama-3.1-405B-Inst@sambanova", priced_by_size(405)),
    "qwen2.5-7b": ("Qwen2.5-7B-Instruct", priced_by_size(7.6)),
    "qwen2.5-32b": ("Qwen2.5-32B-Instruct", priced_by_size(32)),
    "qwen2.5-72b": ("Qwen2.5-72B-Instruct", priced_by_size(72)),
}
"""Each one's file and prices."""
ANSWER = re.compile(r'"answer"\s*:\s*("(?:[^"\\]|\\.)*"|[^\n]+)', re.DOTALL)
"""Many replies are not valid JSON, mostly for the backslashes in their working."""
QUOTED = re.compile(r"""(['"])(.*)\1""", re.DOTALL)
NUMBER = re.compile(r"[#$\s]*(-?[\d,]*\.?\d+)(%|_\w+)?\s*")
"""With any sign of its unit or its base."""
UNIT = re.compile(r"(?<=\d)(:00)? [a-z]+$")


def questions(task: str, key_of: Callable[[str], str], models: list[str], clone: Clone) -> Iterator[Question]:
    files = [clone.json(f"result_dirs/{task}/{MODELS[model][0]}.json") for model in models]
    outputs = [{row["id"]: row["output"][0] or "" for row in rows} for rows in files]
    for number, row in enumerate(files[-1]):
        request, samples = greedy(row["chat_history"][0]), []
        for model, own in zip(models, outputs, strict=True):
            stated = stated_answer(own[row["id"]])
            key = None if stated is None else key_of(stated)
            samples.append(reply(request, model, own[row["id"]], key, key == key_of(row["answer"])))
        yield Question(str(number), request, row["answer"], samples)


def stated_answer(text: str) -> str | None:
    if not (found := ANSWER.findall(text)):
        return None
    try:
        value = json.loads(found[-1], strict=False)
    except ValueError:
        return found[-1].strip().strip('"')
    return value if isinstance(value, str) else repr(value)


def as_number(answer: str) -> str:
    found = NUMBER.fullmatch(answer)
    return f"{float(found[1].replace(',', '')):.15g}" if found else answer.strip()


def as_quantity(answer: str) -> str:
    """A word problem's answer may name its unit, as in "5 hours" or "2:00 pm"."""
    return as_number(UNIT.sub("", answer))


def as_python(answer: str) -> str:
    """A string is the same with its quotes and without, since the answer's own field is a string."""
    quoted = QUOTED.fullmatch(answer)
    if quoted or answer.startswith(("(", "[", "{")):
        with suppress(SyntaxError, TypeError, ValueError):
            return str(ast.literal_eval(answer))
    return quoted[2] if quoted else answer


def _recipe(task: str, key_of: Callable[[str], str], *models: str) -> Recipe:
    tiers = {model: MODELS[model][1] for model in models}
    return Recipe(SOURCE, tiers, partial(questions, task, key_of, list(models)))


RECIPES = {
    "cascade-gsm8k": _recipe("gsm", as_quantity, "gemini-1.5-flash", "gpt-4o-mini", "gpt-4o"),
    "cascade-gsm8k-open": _recipe(
        "gsm", as_quantity, "llama-3.1-8b", "gemma-2-9b", "llama-3.1-70b", "llama-3.1-405b"
    ),
    "cascade-math": _recipe("math-l5", as_number, "deepseek-v2.5", "gpt-4o-mini", "claude-3.5-sonnet"),
    "cascade-math-open": _recipe("math-l5", as_number, "qwen2.5-7b", "qwen2.5-32b", "qwen2.5-72b"),
    "cascade-crux": _recipe("crux", as_python, "gemini-1.5-flash", "gpt-4o-mini", "gpt-4o"),
}
