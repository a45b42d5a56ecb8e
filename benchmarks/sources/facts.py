"""FRAMES by one model at three efforts, graded by its recorders' model. The last instruction is ours."""

import re
from collections.abc import Iterator

from benchmarks.sources.recipe import Recipe, greedy, reply
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Question

SOURCE = Source("XuZhao0/tts-knowledge", "9b9674be0a428f7516ee3f68b13c3ccb9b872ba1")
EFFORTS = {f"gpt-5-mini-{effort}": effort for effort in ("low", "medium", "high")}
CLOSING = 'Finish with "Answer: " and the answer, or say that you do not know.'
CORRECT, DECLINED = "A", "C"


def questions(clone: Clone) -> Iterator[Question]:
    results = {}
    for model, effort in EFFORTS.items():
        rows = clone.json_lines(f"outputs/gpt-5-mini/gpt-5-mini_frames_{effort}_effort.jsonl")
        results[model] = {row["id"]: row for row in rows}
    for row in clone.json_lines("benchmarks/frames_824.jsonl"):
        request, samples = greedy(f"{row['problem']}\n\n{CLOSING}"), []
        for model in EFFORTS:
            own = results[model][row["id"]]
            text, grade = own["response"], own["grading"]
            key = None if grade == DECLINED else _words(text.rpartition("Answer:")[2])
            samples.append(
                reply(request, model, text, key, grade == CORRECT, tokens=own["completion_tokens"])
            )
        yield Question(str(row["id"]), request, row["answer"], samples)


def _words(answer: str) -> str:
    return " ".join(re.findall(r"\w+", answer.lower()))


RECIPES = {"cascade-effort": Recipe(SOURCE, dict.fromkeys(EFFORTS, (0.25, 2)), questions)}
