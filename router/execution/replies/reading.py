"""Reads the answers of one request's replies, and sorts them into groups."""

import asyncio
from collections import Counter

from thinkrate.estimators.answers import ABSTAINED
from thinkrate.estimators.answers.agreement import Agreement
from thinkrate.estimators.answers.extraction import Reading
from thinkrate.estimators.answers.samples import SampleReader
from thinkrate.estimators.answers.spans import answer_tokens
from thinkrate.estimators.comparable import expectation
from thinkrate.estimators.difficulty.signals import ANSWER_LOGPROB, answer_logprob
from thinkrate.policies.calls import Call
from thinkrate.router.execution.continuation.continued import Continued
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.grouping import Comparer, Groups
from thinkrate.router.query import Query

BLOCKS = ("filter", "refusal", "safety", "guardrail", "block", "prohibit", "sensitive", "recitation", "spii")
"""Parts of the `finish_reason` by which providers and gateways say that they cut a reply off."""
COPY_CHARS = 200
"""Under 1% of recorded samples repeat another of this length by chance, against 30% at 80 characters."""
UNIQUE_ID_CHARS = 16
"""A shorter id may recur by chance: Ollama's is "chatcmpl-" and a number under 1,000."""
UNCOMPARED = "Two answers could not be compared in time, and were counted as different."


class AnswerReader:
    def __init__(self, query: Query, comparer: Comparer, warnings: list[str]) -> None:
        self.groups, self._warnings = Groups(comparer, query.caller.name), warnings
        self.revised = False
        """Whether it has changed earlier calls' answers. The driver counts again, and clears this."""
        self._shape, self._has_tiers = query.shape, bool(query.tiers)
        expected = expectation(query.shape, query.options.comparable, lambda: query.comparable_chance)
        self._samples = SampleReader(query.shape, expected=expected, cascade=self._has_tiers)
        self._is_sampled = query.greedy is None
        self._read: list[tuple[Call, Reply]] = []
        self._turn = asyncio.Lock()
        self._counted: tuple[list[Call], Agreement] | None = None

    async def read(self, call: Call, reply: Reply) -> None:
        """Fill in the answer and the group of a reply that has ended, and revise those before it."""
        if any(word in (reply.finish_reason or "").lower() for word in BLOCKS):
            call.free_text = True
            return
        async with self._turn:
            if reply.text("refusal") and not reply.text():
                await self._assign(call, reply, ABSTAINED)
                return
            text = reply.split()[1] if isinstance(reply, Continued) else reply.text()
            self._samples.add(text, reply.tool_calls, lone=len(call.owner.ledger.calls) == 1)
            call.copied = any(self._is_copy(call, reply, *earlier) for earlier in self._read)
            self._read.append((call, reply))
            for index, reading in enumerate(self._samples.readings):
                its_call, its_reply = self._read[index]
                its_call.invalid, its_call.free_text = reading.invalid, reading.free_text
                if its_reply.answer != reading.answer:
                    await self._assign(its_call, its_reply, reading.answer)
                    self._weigh_answer(index)

    def elect(self, finished: list[Call], chosen: Call) -> Call:
        """The sample to return, once a vote among `finished` has led to `chosen`.

        Of structured replies it is the one that agrees best, field by field. Among equal answers it is one
        in the format that the request asked for, if any is.
        """
        if self._has_tiers and (chosen.invalid or chosen.free_text):
            finished = [call for call in finished if _tier(call) == _tier(chosen)]
        if chosen.invalid and (valid := [c for c in finished if not c.invalid and c.group is not None]):
            commonest = Counter(call.group for call in valid)
            chosen = max(valid, key=lambda call: (commonest[call.group], -call.tokens))
        # A cascade has weighed its tiers, which a plain count of fields would undo.
        structured = {} if self._has_tiers else self._structured(finished)
        votes = Counter(call.group for call in finished)
        # A majority for a whole reply is a majority for each of its fields.
        if (
            chosen in structured
            and not structured[chosen].lone_field
            and 2 * votes[chosen.group] <= len(structured)
        ):
            scores = dict(zip(structured, self._agreement(structured).scores(), strict=True))
            chosen = max(
                scores, key=lambda call: (scores[call], votes[call.group], call is chosen, -call.tokens)
            )
        proper = [
            call
            for call, reading in self._readings(finished)
            if reading.well_formed and call.group == chosen.group is not None
        ]
        return chosen if chosen in proper else min(proper, key=lambda call: call.tokens, default=chosen)

    def fields(self, finished: list[Call], chosen: Call) -> dict[str, list[int | None]] | None:
        """For each compared field of a structured reply, the group of each finished call's value."""
        readings = self._structured(finished)
        if chosen not in readings:
            return None
        if (name := readings[chosen].lone_field) is not None:
            return {name: [call.group for call in finished]}
        found = {}
        for name, groups in self._agreement(readings).groups(list(readings).index(chosen)).items():
            by_call = dict(zip(readings, groups, strict=True))
            found[name] = [by_call.get(call) for call in finished]
        return found

    async def _assign(self, call: Call, reply: Reply, answer: str | None) -> None:
        group = None if answer is None else await self.groups.add(answer)
        reply.answer, reply.group, call.abstains = answer, group, answer == ABSTAINED
        if call.state in ("finished", "cut"):
            call.answer, call.group, self.revised = answer, group, True
        if self.groups.timed_out and UNCOMPARED not in self._warnings:
            self._warnings.append(UNCOMPARED)

    def _is_copy(self, call: Call, reply: Reply, earlier: Call, original: Reply) -> bool:
        """Samples that start together may share one request, and so its id. Tiers may well agree."""
        if reply.text() != original.text():
            return False
        if not (call.spec.plain and earlier.spec.plain) or _tier(call) != _tier(earlier):
            return False
        if (said := _said(reply)) != _said(original):
            return False
        name = str(reply.head.get("id") or "")
        has_its_id = len(name) >= UNIQUE_ID_CHARS and name == original.head.get("id")
        return (has_its_id and reply.index == original.index) or (
            self._is_sampled and len(said) >= COPY_CHARS
        )

    def _weigh_answer(self, index: int) -> None:
        call, reply = self._read[index]
        if not reply.token_logprobs or len(reply.token_texts) != len(reply.token_logprobs):
            return
        samples = self._samples
        places = answer_tokens(
            samples.readings[index], *samples.replies[index], self._shape, reply.token_texts
        )
        signals = {name: value for name, value in (reply.signals or {}).items() if name != ANSWER_LOGPROB}
        if places:
            signals[ANSWER_LOGPROB] = answer_logprob(reply.token_logprobs[place] for place in places)
        call.signals = reply.signals = signals or None

    def _readings(self, finished: list[Call]) -> list[tuple[Call, Reading]]:
        wanted, readings = set(finished), self._samples.readings
        return [
            (call, reading) for (call, _), reading in zip(self._read, readings, strict=True) if call in wanted
        ]

    def _structured(self, finished: list[Call]) -> dict[Call, Reading]:
        return {
            call: reading
            for call, reading in self._readings(finished)
            if reading.fields is not None and call.group is not None and not call.abstains
        }

    def _agreement(self, readings: dict[Call, Reading]) -> Agreement:
        if self._counted is None or self._counted[0] != list(readings):
            self._counted = list(readings), Agreement([reading.fields for reading in readings.values()])
        return self._counted[1]


def _said(reply: Reply) -> str:
    calls = (call.get("function") or {} for call in reply.tool_calls)
    return reply.full_text.strip() + "".join(f"{call.get('name')}{call.get('arguments')}" for call in calls)


def _tier(call: Call) -> int:
    return int(call.spec.tier % len(call.owner.context.tiers))
