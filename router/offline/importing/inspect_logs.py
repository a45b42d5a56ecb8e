"""Inspect's logs, as .eval archives or as JSON. Each epoch of a sample is one sample here."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.replies.usage import count_of
from thinkrate.router.files.text import MAX_LINE_CHARS
from thinkrate.router.offline.importing.samples import Imported, Skipped, reading, reply_of, sharing
from thinkrate.router.offline.prompts.cells import FileRow, as_json
from thinkrate.router.offline.prompts.conversations import chat_tools
from thinkrate.router.offline.prompts.labels import first_of, label_of
from thinkrate.router.offline.recording.requests import UNSENT

_FIELDS = (
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "reasoning_effort",
    "verbosity",
    "presence_penalty",
    "frequency_penalty",
)
_FINISHES = {"max_tokens": "length", "model_length": "length"}
_VERDICTS: dict[Any, bool] = {"C": True, "I": False, "N": False, 1: True, 0: False}


def archive_samples(path: Path) -> Iterator[Imported | Skipped]:
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    def member(name: str) -> Any:
        if archive.getinfo(name).file_size > MAX_LINE_CHARS:
            raise InputError(f"{path}: {name} is larger than {MAX_LINE_CHARS // 2**20} MiB.")
        return json.loads(archive.read(name))

    try:
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())
            # A run that was stopped has no header.
            header = member("header.json" if "header.json" in names else "_journal/start.json")
            yield from inspect_samples(
                path, header, (member(name) for name in names if name.startswith("samples/"))
            )
    except (zipfile.BadZipFile, ZstdError, EOFError) as error:
        raise InputError(f"{path} is not a whole Inspect log: {error}.") from None


def inspect_samples(path: Path, header: FileRow, samples: Iterable[FileRow]) -> Iterator[Imported | Skipped]:
    run = header["eval"]
    config = (run.get("model_generate_config") or {}) | (header["plan"].get("config") or {})
    for number, logged in enumerate(samples, 1):
        with reading(f"{path}, sample {number}"):
            yield from _epoch(logged, run, config)


def _epoch(logged: FileRow, run: FileRow, config: FileRow) -> Iterator[Imported | Skipped]:
    messages, output = logged["messages"], logged["output"]
    written = [index for index, message in enumerate(messages) if message.get("source") == "generate"]
    if logged.get("error") or output.get("error") or not output.get("choices"):
        yield Skipped("failed")
        return
    if len(written) != 1:
        yield Skipped("took several turns")
        return
    attachments = logged.get("attachments") or {}
    call: FileRow = next((event for event in logged.get("events") or () if event["event"] == "model"), {})
    body = _request(call.get("config") or config, call, attachments)
    body |= {"model": run["model"], "messages": [_message(m, attachments) for m in messages[: written[0]]]}
    counts = (output.get("usage") or {}).items()
    usage = {name: count_of(count) for name, count in counts if "tokens" in name and count is not None}
    replies = [_reply(choice, attachments) for choice in output["choices"]]
    drawn = sharing(replies, usage.get("output_tokens"), usage.get("reasoning_tokens"))
    verdict = _verdict(logged.get("scores") or {})  # Only the first choice is scored.
    drawn[0].correct = verdict and drawn[0].end == "finished"
    origin = logged.get("uuid") or f"{run['run_id']} {run['task']} {logged['id']} {logged['epoch']}"
    for index, sample in enumerate(drawn):
        sample.prompt_tokens, sample.seconds = _prompt_tokens(usage), output.get("time")
        yield Imported(
            id=str(logged["id"]),
            dataset=run["task"].rpartition("/")[2],
            body=body,
            answer=label_of(first_of(logged["target"]) or "") or None,
            sample=sample,
            counted=bool(usage.get("output_tokens")) and len(drawn) == 1,
            origin=f"{origin} {index}",
            cached=call.get("cache") == "read",
        )


def _prompt_tokens(usage: dict[str, int]) -> int:
    """`input_tokens` leaves out the cached ones, except in older logs, which their total shows."""
    plain = usage.get("input_tokens", 0)
    cached = usage.get("input_tokens_cache_read", 0) + usage.get("input_tokens_cache_write", 0)
    included = cached <= plain and usage.get("total_tokens") == plain + usage.get("output_tokens", 0)
    return plain if included else plain + cached


def _reply(choice: FileRow, attachments: FileRow) -> Reply:
    finish = _FINISHES.get(choice["stop_reason"], choice["stop_reason"])
    return reply_of({"message": _message(choice["message"], attachments), "finish_reason": finish})


def _request(config: FileRow, call: FileRow, attachments: FileRow) -> FileRow:
    fields = {name: config[name] for name in _FIELDS if config.get(name) is not None}
    if effort := config.get("effort"):
        fields.setdefault("reasoning_effort", effort)
    if budget := config.get("reasoning_tokens"):
        fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
    fields |= {name: value for name, value in (config.get("extra_body") or {}).items() if name not in UNSENT}
    if schema := config.get("response_schema"):
        described = {"name": schema["name"], "schema": schema["json_schema"]}
        fields["response_format"] = {"type": "json_schema", "json_schema": described}
    if tools := call.get("tools"):
        parts = ("name", "description", "parameters")
        fields["tools"] = chat_tools([{key: _attached(t[key], attachments) for key in parts} for t in tools])
        if isinstance(choice := call.get("tool_choice"), dict):
            fields["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
        elif choice in ("any", "none"):
            fields["tool_choice"] = "required" if choice == "any" else choice
    return fields


def _message(logged: FileRow, attachments: FileRow) -> FileRow:
    content = _attached(logged["content"], attachments)
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    parts = [{key: _attached(value, attachments) for key, value in part.items()} for part in parts]
    message = {"role": logged["role"], "content": "\n".join(p["text"] for p in parts if p["type"] == "text")}
    if pictures := [{"type": "image_url", "image_url": {"url": p["image"]}} for p in parts if "image" in p]:
        message["content"] = [{"type": "text", "text": message["content"]}, *pictures]
    if thinking := [p["reasoning"] for p in parts if p["type"] == "reasoning" and not p.get("redacted")]:
        message["reasoning"] = "\n".join(thinking)
    for call in logged.get("tool_calls") or ():
        function = {"name": call["function"], "arguments": as_json(call["arguments"])}
        message.setdefault("tool_calls", []).append(
            {"id": call["id"], "type": "function", "function": function}
        )
    return message | ({"tool_call_id": logged.get("tool_call_id")} if logged["role"] == "tool" else {})


def _attached(value: Any, attachments: FileRow) -> Any:
    """A long text is stored once, apart from where it is used."""
    is_link = isinstance(value, str) and value.startswith("attachment://")
    return attachments.get(value.removeprefix("attachment://"), value) if is_link else value


def _verdict(scores: FileRow) -> bool | None:
    """The first scorer's, if it says right or wrong."""
    value = next((score["value"] for score in scores.values()), None)
    return _VERDICTS.get(value) if isinstance(value, str | int | float) else None
