"""Recorded samples, written out a token at a time in OpenAI's format."""

import re
from dataclasses import dataclass
from random import Random

import msgspec

from benchmarks.workload import Json, Sample

CHUNKS = 6
"""About how many a stream has. More would make the trial wait for its own CPU."""
MEAN_LOGPROB = -0.25
TOKEN = re.compile(r"\s*\w+|\s*\W")


@dataclass(frozen=True)
class Generation:
    body: Json
    samples: list[Sample]

    @property
    def lengths(self) -> list[int]:
        limit = self.body.get("max_completion_tokens") or self.body.get("max_tokens")
        return [min(sample.tokens, limit or sample.tokens) for sample in self.samples]

    def ticks(self) -> list[int]:
        """The counts of tokens at which a stream sends a chunk."""
        longest = max(self.lengths)
        step = max(self.body.get("stream_interval") or 1, longest // CHUNKS)
        return sorted({*range(step, longest, step), *self.lengths})

    def whole(self) -> Json:
        return self._reply("chat.completion", "message", 0, max(self.lengths))

    def chunk(self, start: int, end: int) -> Json:
        return self._reply("chat.completion.chunk", "delta", start, end)

    def _reply(self, kind: str, part: str, start: int, end: int) -> Json:
        choices = [
            {"index": index} | self._choice(part, sample, length, start, min(end, length))
            for index, (sample, length) in enumerate(zip(self.samples, self.lengths, strict=True))
            if start < length
        ]
        prompt, made = self.samples[0].prompt_tokens, sum(min(end, length) for length in self.lengths)
        return {
            "id": "chatcmpl-recorded",
            "object": kind,
            "created": 0,
            "model": self.body["model"],
            "choices": choices,
            "usage": {"prompt_tokens": prompt, "completion_tokens": made, "total_tokens": prompt + made},
        }

    def _choice(self, part: str, sample: Sample, length: int, start: int, end: int) -> Json:
        first, last = (len(sample.text) * tokens // sample.tokens for tokens in (start, end))
        message: Json = {"role": "assistant", "content": sample.text[first:last]}
        if end < sample.tokens:
            return {part: message, "finish_reason": "length" if end == length else None}
        if sample.calls:
            message["tool_calls"] = [
                {"index": n, "id": f"call_{n}", "type": "function", "function": msgspec.to_builtins(call)}
                for n, call in enumerate(sample.calls)
            ]
            return {part: message, "finish_reason": "tool_calls"}
        choice = {part: message, "finish_reason": "stop"}
        if self.body.get("logprobs") and sample.logprob is not None:
            return choice | {"logprobs": {"content": _logprobs(sample)}}
        return choice


def _logprobs(sample: Sample) -> list[Json]:
    """Only the answer's was recorded. The others are noise, so a reader has to find the right token."""
    noise, entries = Random(sample.text), []
    for token in TOKEN.finditer(sample.text):
        is_answer = sample.at in range(*token.span())
        logprob = sample.logprob if is_answer else MEAN_LOGPROB * noise.expovariate(1)
        entry = {"token": token[0], "logprob": logprob, "bytes": list(token[0].encode())}
        entries.append(entry | {"top_logprobs": [entry]})
    return entries
