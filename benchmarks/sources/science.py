"""SciQ, answered in JSON that reasons first, with the logprob of the answer's letter."""

import math
import re
from collections.abc import Iterator

from benchmarks.sources.recipe import Recipe, greedy, priced_by_size, reply
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Json, Question, Sample

SOURCE = Source("NoamMichael/Comparing-Confidence-in-LLMs", "560aae77b190dfb58ce6c0ec3e658fc03d65a45d")
TIERS = {"llama-3.1-8b": priced_by_size(8), "gpt-4o": (2.5, 10)}
FILES = {
    "llama-3.1-8b": "Llama/Meta-Llama-3.1-8B-Instruct/sciq_test_Meta-Llama-3.1-8B-Instruct.csv",
    "gpt-4o": "GPT/gpt-4o/sciq_test_gpt-4o.csv",
}
SYSTEM = 'Write JSON: first your "Reasoning", then a letter as the "Answer", then how likely each one is.'
ANSWER = re.compile(r'"Answer"\s*:\s*"([A-D])')


def questions(clone: Clone) -> Iterator[Question]:
    results = {
        model: {row["Question ID"]: row for row in clone.csv(f"Parsed Results/{path}")}
        for model, path in FILES.items()
    }
    for row in clone.csv("Formatted Benchmarks/sciq_test_formatted.csv"):
        number, answer = row["Question ID"], row["Correct Answer Letter"]
        options = [f"{letter}) {row[f'Option {letter}']}" for letter in "ABCD"]
        request = greedy("\n".join([row["Question"], *options]), SYSTEM, thinkrate={"vote_on": ["Answer"]})
        samples = [_sample(request, model, results[model][number], answer) for model in TIERS]
        if all(samples):
            yield Question(number, request, answer, samples)


def _sample(request: Json, model: str, result: dict[str, str], answer: str) -> Sample | None:
    """None where the source could not read the reply, and so kept no probability."""
    found = ANSWER.search(result["content"])
    if not found or not (chance := result[f"{found[1]}_prob"]):
        return None
    logprob = round(math.log(max(float(chance), 1e-12)), 7)
    letter, at = found[1], found.start(1)
    return reply(request, model, result["content"], letter, letter == answer, logprob=logprob, at=at)


RECIPES = {"label-science": Recipe(SOURCE, TIERS, questions)}
