"""The files that lm-evaluation-harness writes with --log_samples."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from thinkrate.router.files.text import json_values
from thinkrate.router.offline.importing.samples import Imported, Skipped, reply_of
from thinkrate.router.offline.prompts.labels import first_of, label_in, label_of
from thinkrate.router.offline.prompts.reading import digest
from thinkrate.router.offline.recording.answers import sample_of

_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl(?:\.gz)?")
_FIELDS = {"temperature": "temperature", "top_p": "top_p", "top_k": "top_k", "max_gen_toks": "max_tokens"}


def harness_samples(path: Path, rows: Iterable[Any]) -> Iterator[Imported | Skipped]:
    """A question is listed once for each of its task's filters, with the same replies."""
    named = _NAME.fullmatch(path.name)
    task, run = named.groups() if named else (path.name.partition(".")[0], "")
    model = _model(path, run)
    for row in rows:
        requests = list(row["arguments"].values())
        prompt, settings = requests[0]["arg_0"], requests[0].get("arg_1")
        if len(requests) != 1 or not isinstance(settings, dict):
            yield Skipped("were scored by likelihood, with no generated text")
            continue
        body = {"model": model, "messages": _messages(prompt)}
        body |= {ours: settings[theirs] for theirs, ours in _FIELDS.items() if theirs in settings}
        if settings.get("do_sample") is False:
            body["temperature"] = 0
        answer, texts = _answer(row["target"]), row["resps"][0]
        origin = digest([run, body, texts])
        for index, text in enumerate(texts):
            yield Imported(
                id=str(row["doc_id"]),
                dataset=task,
                body=body,
                answer=answer,
                sample=sample_of(reply_of({"message": {"content": text}})),
                counted=False,
                origin=f"{origin} {index}",
            )


def _model(path: Path, run: str) -> str:
    """The run's results name the model, and so does their folder, though with `__` for a slash."""
    results = path.with_name(f"results_{run}.json")
    name = next(json_values(results))[1].get("model_name") if results.is_file() else None
    return name or path.absolute().parent.name.replace("__", "/")


def _messages(prompt: Any) -> Any:
    """For a chat API the prompt is a list that holds the messages as JSON."""
    return json.loads(prompt[0]) if isinstance(prompt, list) else [{"role": "user", "content": prompt}]


def _answer(target: Any) -> str | None:
    """The target is saved as Python prints it, so several right answers look like a list."""
    text = str(target)
    if re.fullmatch(r"\[(?:'[^']*'|\"[^\"]*\")(?:, (?:'[^']*'|\"[^\"]*\"))*\]", text):
        text = first_of(ast.literal_eval(text))
    return (label_in(text, "") if "\\boxed" in text else label_of(text)) or None
