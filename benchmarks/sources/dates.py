"""BIG-bench's date questions, with 20 samples of GPT-3.5 and 3 of GPT-4. The worked examples are left out."""

import re
from collections.abc import Iterator
from functools import partial

from benchmarks.sources.recipe import Recipe, chat, reply
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Question

SOURCE = Source("MurongYue/LLM_MoT_cascade", "8db97e652d196ce6380927c3b4df8af6d6c09746")
FILES = {"gpt-3.5-turbo": "GPT3_result/date_cot1_t=0.8.json", "gpt-4": "GPT4_result/date_cot1.json"}
DATE = re.compile(r"\d\d/\d\d/\d{4}")


def questions(models: list[str], clone: Clone) -> Iterator[Question]:
    for number, rows in enumerate(zip(*(clone.json(FILES[model]) for model in models), strict=True)):
        request, answer, samples = chat(rows[0]["question"]), rows[0]["answer"], []
        for model, row in zip(models, rows, strict=True):
            for text in row["generated"]:
                dates = DATE.findall(text)
                key = dates[-1] if dates else None
                samples.append(reply(request, model, text, key, key == answer))
        yield Question(str(number), request, answer, samples)


CASCADE = {"gpt-3.5-turbo": (1.5, 2), "gpt-4": (30, 60)}
RECIPES = {
    "dates": Recipe(SOURCE, {"gpt-3.5-turbo": (0, 1)}, partial(questions, ["gpt-3.5-turbo"])),
    "cascade-dates": Recipe(SOURCE, CASCADE, partial(questions, list(CASCADE))),
}
