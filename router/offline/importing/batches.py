"""The output files of OpenAI's Batch API, which vLLM's `run-batch` also writes."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.router.execution.replies.usage import checked_usage
from thinkrate.router.offline.importing.samples import Imported, Skipped, reading, reply_of, sharing
from thinkrate.router.offline.prompts.reading import Prompt, digest, read_prompts
from thinkrate.router.offline.recording.requests import UNSENT


class BatchInputs:
    """Output holds no prompts, and input no right answers, which another prompt file may supply."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.dataset = paths[0].name.partition(".")[0] if paths else ""
        self._prompts: dict[str, Prompt] = {}
        self._answers: dict[str, str] = {}
        for prompt in (prompt for path in paths for prompt in read_prompts(path)):
            if prompt.answer is not None:
                self._answers[digest(prompt.body["messages"])] = prompt.answer
            first = self._prompts.setdefault(prompt.id, prompt)
            if first.body["messages"] != prompt.body["messages"]:
                raise InputError(f"{prompt.place}: {first.place} has the same id, with another prompt.")
            if "custom_id" in prompt.roles:
                if "custom_id" in first.roles and first.body != prompt.body:
                    # One set of ids, sent to two models: each reply names its own.
                    self._check_alike(first, prompt)
                self._prompts[prompt.id] = prompt

    def samples(self, path: Path, rows: Iterable[tuple[int, Any]]) -> Iterator[Imported | Skipped]:
        for line, row in rows:
            with reading(place := f"{path}, line {line}"):
                yield from self._row(place, row)

    def _row(self, place: str, row: Any) -> Iterable[Imported | Skipped]:
        if (prompt := self._prompts.get(row["custom_id"])) is None:
            fault = f"no prompt has the id {row['custom_id']!r}. Name the batch's input with --prompts."
            raise InputError(f"{place}: {fault}", "prompts")
        response = row.get("response") or {}
        if row.get("error") or response.get("status_code") != 200:
            return [Skipped("failed")]
        return self._choices(prompt, response["body"], digest(row))

    def _choices(self, prompt: Prompt, completion: dict[str, Any], origin: str) -> Iterator[Imported]:
        body = {key: value for key, value in prompt.body.items() if key not in UNSENT}
        body["model"] = completion["model"]
        replies = list(map(reply_of, completion["choices"]))
        usage = checked_usage(completion.get("usage") or {})
        total = usage.get("completion_tokens")
        hidden = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        for index, sample in enumerate(sharing(replies, total, hidden)):
            sample.prompt_tokens = usage.get("prompt_tokens")
            yield Imported(
                id=prompt.id,
                dataset=self.dataset,
                body=body,
                answer=self._answers.get(digest(body["messages"])),
                sample=sample,
                counted=total is not None and len(replies) == 1,
                origin=f"{origin} {index}",
            )

    @staticmethod
    def _check_alike(first: Prompt, second: Prompt) -> None:
        differ = {
            key for key in first.body.keys() | second.body if first.body.get(key) != second.body.get(key)
        }
        if differ := differ - UNSENT - {"model"}:
            raise InputError(
                f"{second.place}: {first.place} has the same id, with another `{min(differ)}`, so their "
                "replies cannot be told apart. Import each batch by itself."
            )
