"""The files that lm-evaluation-harness writes with --log_samples."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from thinkrate.router.files.text import json_values
from thinkrate.router.offline.importing.samples import Imported, Skipped, reading, reply_of
from thinkrate.router.offline.prompts.cells import FileRow
from thinkrate.router.offline.prompts.labels import first_of, label_in, label_of
from thinkrate.router.offline.prompts.reading import digest
from thinkrate.router.offline.recording.answers import sample_of

_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl(?:\.gz)?")
_SAME = ("temperature", "top_p", "top_k", "reasoning_effort", "chat_template_kwargs")
_FIELDS = {name: name for name in _SAME} | {"max_gen_toks": "max_tokens"}
_TEMPLATE = re.compile(r"\s*\{\{(.*)\}\}\s*", re.DOTALL)


def harness_samples(path: Path, rows: Iterable[tuple[int, Any]]) -> Iterator[Imported | Skipped]:
    """A question is listed once for each of its task's filters, with the same replies."""
    named = _NAME.fullmatch(path.name)
    task, run = named.groups() if named else (path.name.partition(".")[0], "")
    beside = path.with_name(f"results_{run}.json")
    results = next(json_values(beside))[1] if beside.is_file() else {}
    # The results name the model, and so does their folder, though with `__` for a slash.
    model = results.get("model_name") or path.absolute().parent.name.replace("__", "/")
    config = (results.get("configs") or {}).get(task)
    for line, row in rows:
        with reading(f"{path}, line {line}"):
            yield from _question(row, model, task, run, config)


def _question(
    row: FileRow, model: str, task: str, run: str, config: FileRow | None
) -> Iterator[Imported | Skipped]:
    requests = list(row["arguments"].values())
    prompt, settings = requests[0]["arg_0"], requests[0].get("arg_1")
    if len(requests) != 1 or not isinstance(settings, dict):
        yield Skipped("were scored by likelihood, with no generated text")
        return
    body = {"model": model, "messages": _messages(prompt)}
    body |= {ours: settings[theirs] for theirs, ours in _FIELDS.items() if theirs in settings}
    if settings.get("do_sample") is False:
        body["temperature"] = 0
    answer, texts = _answer(_target(row, config)), row["resps"][0]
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


def _target(row: FileRow, config: FileRow | None) -> Any:
    """In a task with `doc_to_choice` it is an index. Where the choices cannot be told, there is no answer."""
    target, doc = row["target"], row.get("doc") or {}
    if not str(target).isdecimal():
        return target
    if config is not None:
        if config.get("doc_to_choice") is None:
            return target
        choices = _choices(config["doc_to_choice"], doc)
    elif "choices" in doc:  # They may have been shown as letters, which only a reply tells.
        choices = _choices("choices", doc)
        if not any(str(said).strip() in map(str, choices) for said in row.get("filtered_resps") or ()):
            return ""
    else:
        return target
    return choices[int(target)] if int(target) < len(choices) else ""


def _choices(given: Any, doc: FileRow) -> list[Any]:
    """A list, a table, a field's name or a template. No template or function is run."""
    if isinstance(given, dict):
        given = list(given.values())
    elif isinstance(given, str):
        expression = template[1].strip() if (template := _TEMPLATE.fullmatch(given)) else given
        try:
            given = doc.get(given) or _looked_up(ast.parse(expression, mode="eval").body, doc)
        except (LookupError, TypeError, ValueError, SyntaxError, RecursionError):
            return []
    return given if isinstance(given, list) else []


def _looked_up(node: ast.expr, doc: FileRow) -> Any:
    match node:
        case ast.Name(name):
            return doc[name]
        case ast.Attribute(holder, name):
            return _looked_up(holder, doc)[name]
        case ast.Subscript(holder, key):
            return _looked_up(holder, doc)[_looked_up(key, doc)]
        case ast.List(items):
            return [_looked_up(item, doc) for item in items]
    return ast.literal_eval(node)


def _messages(prompt: Any) -> Any:
    """For a chat API the prompt is a list that holds the messages as JSON."""
    return json.loads(prompt[0]) if isinstance(prompt, list) else [{"role": "user", "content": prompt}]


def _answer(target: Any) -> str | None:
    """The target is saved as Python prints it, so several right answers look like a list."""
    text = str(target)
    if re.fullmatch(r"\[(?:'[^']*'|\"[^\"]*\")(?:, (?:'[^']*'|\"[^\"]*\"))*\]", text):
        text = first_of(ast.literal_eval(text))
    return (label_in(text, "") if "\\boxed" in text else label_of(text)) or None
