"""HumanEval and MBPP. A reply is right if it passed its tests at the first attempt, as recorded."""

from collections.abc import Iterator

from benchmarks.sources.recipe import Recipe, greedy, priced_by_size, reply
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Json, Question

SOURCE = Source(
    "madnanrizqu/model-agnostic-empirical-evaluation-of-test-driven-prompt-engineering",
    "ea336ff79764df223d9d8930b87891ff18261541",
)
TIERS = {
    "Qwen2.5-Coder-7B-Instruct": priced_by_size(7),
    "gpt-4o-mini-2024-07-18": (0.15, 0.6),
    "claude-3.5-sonnet": (3, 15),
}
FOLDERS = dict(zip(TIERS, ("qwen25coder7b", "chatgpt4omini", "claude35sonnet"), strict=True))
RESULTS = "results_CHATGPT_4O_MINI_0.5_ROWS_0.5_TD_PUBLIC_5_REATTEMPT_combined"
"""Every model's folder of results has this name."""


def questions(clone: Clone) -> Iterator[Question]:
    for problems in ("human_eval", "mbpp_sanitized"):
        runs = {model: _run(clone, f"{problems}_{folder}_combined_td") for model, folder in FOLDERS.items()}
        for number, (row, _) in runs[list(TIERS)[-1]].items():
            request, samples = greedy(row["prompt"]), []
            for model, run in runs.items():
                own, passed = run[number]
                samples.append(reply(request, model, own["solution"], own["solution"], passed))
            yield Question(f"{problems}-{number}", request, None, samples)


def _run(clone: Clone, name: str) -> dict[int, tuple[Json, bool]]:
    """Each problem's solution, and whether it passed."""
    (attempts,) = clone.json(f"rq1/{name}/{RESULTS}/runner_passed.json").values()
    passed = {attempt["task_id"] for attempt in attempts if attempt["attempt_num"] == 1}
    rows = clone.json(f"rq1/{name}/{RESULTS}/{name}_solution.json")
    return {row["dataset_row_id"]: (row, row["dataset_row_id"] in passed) for row in rows}


RECIPES = {"check-code": Recipe(SOURCE, TIERS, questions)}
