"""Summaries and answers from passages, which o3-mini graded for FaithJudge. The prompts and prices are ours.

A passage comes once for each pair of a small and a large model. The pairs of `prose-rag` were picked as about
equal, so it tests whether a saving is found, and forecasts nothing about other models.
"""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random

from benchmarks.sources.recipe import Recipe, greedy, priced_by_size, reply
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Json, Question

SOURCE = Source("vectara/FaithJudge", "ca35eb45d0d32cffd5ddc2d6513c4e8342cb9f5d")
TASKS = ("faithbench_summary", "ragtruth_summary", "ragtruth_qa", "ragtruth_data2txt")
TIERS = ("small", "large")
EQUAL = (
    ("google/gemini-2.5-flash", "google/gemini-2.5-pro"),
    ("anthropic/claude-sonnet-4-20250514", "anthropic/claude-opus-4-20250514"),
    ("Qwen/Qwen2.5-32B-Instruct", "Qwen/Qwen2.5-72B-Instruct"),
    ("openai/gpt-4o-mini-2024-07-18", "openai/gpt-4o-2024-11-20"),
    ("anthropic/claude-3-7-sonnet-20250219", "anthropic/claude-3-7-sonnet-thinking-20250219"),
    ("openai/o3-medium-2025-04-16", "openai/o3-high-2025-04-16"),
    ("openai/gpt-4.1-2025-04-14", "openai/gpt-4.5-preview-2025-02-27"),
    ("openai/o4-mini-low-2025-04-16", "openai/o4-mini-high-2025-04-16"),
)
UNEQUAL = (
    ("meta-llama/Llama-3.1-8B-Instruct", "meta-llama/Llama-3.3-70B-Instruct"),
    ("Qwen/Qwen2.5-14B-Instruct", "Qwen/Qwen2.5-72B-Instruct"),
    ("mistralai/Ministral-8B-Instruct-2410", "mistralai/Mistral-Small-24B-Instruct-2501"),
)
SYSTEM = "Keep to the text that you are given, and invent nothing."


def questions(pairs: Sequence[tuple[str, str]], clone: Clone) -> Iterator[Question]:
    for task in TASKS:
        graded = {model: _graded(clone, model, task) for pair in pairs for model in pair}
        for passage in clone.json_lines(f"eval_data/{task}.jsonl"):
            name = str(passage["source_id"])
            for number, pair in enumerate(pairs):
                id = f"{task}-{name}-{number}"
                # The engine knows a question by its prompt, so each pair's needs a mark of its own.
                user = f"{_instruction(task, passage['source'])}\n\nTicket {Random(id).randrange(10**8)}."
                request, samples = greedy(user, SYSTEM, thinkrate={"task": "rag"}), []
                for tier, model in zip(TIERS, pair, strict=True):
                    row = graded[model][name]
                    text = row["candidate_text"].strip()
                    samples.append(reply(request, tier, text, text, row["classification"] == "Consistent"))
                yield Question(id, request, None, samples, group=f"{task}-{name}")


def _graded(clone: Clone, model: str, task: str) -> dict[str, Json]:
    """Newer files' names start with the judge's."""
    ending = f"{task.replace('_', '-')}_hallucination_eval.txt"
    (path,) = [path for path in clone.files(f"eval_results/{model}") if path.endswith(ending)]
    return {str(row["source_id"]): row for row in clone.json_lines(path)}


def _instruction(task: str, source: str | Json) -> str:
    if task == "ragtruth_qa":
        return f"Give a short answer: {source['question']}\n\n{source['passages']}"
    if task == "ragtruth_data2txt":
        return f"Write a short profile of this business.\n\n{json.dumps(source)}"
    return f"Write a short summary.\n\n{source}"


RECIPES = {
    "prose-rag": Recipe(SOURCE, {"small": (0.4, 1.6), "large": (2, 8)}, partial(questions, EQUAL)),
    "prose-rag-weak": Recipe(
        SOURCE, {"small": priced_by_size(8), "large": priced_by_size(70)}, partial(questions, UNEQUAL)
    ),
}
