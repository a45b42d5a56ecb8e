"""The tokens that a request's calls cost, however they end. Estimates err high."""

import time
from collections import defaultdict
from collections.abc import Hashable

import msgspec
from msgspec import Struct

from thinkrate.policies.calls import Ask, Call, Score
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.errors import Rejected, Unreachable
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.query import Query

BYTES_A_TOKEN = 3
"""Fewer than in English prose, and about as many as in code or Chinese."""
TURN_TOKENS, MEDIA_TOKENS = 4, 2000
"""For the template around a turn, and for an image or another part that is not text."""
RUNS_ON = 2
"""A cancelled sample that is billed to its end is taken to be this many times the longest that finished."""
UNKNOWN_LENGTH = 4096
"""Tokens for such a sample, where nothing shows how long it would be."""
LONGEST_GUESS = 1 << 17
WORTH_TIMING = 16
"""Tokens. A shorter call's time is mostly its prompt's."""
TOKEN_CHARACTERS = 6
"""Chunks that average no more than this are single tokens."""


class Charge(Struct, frozen=True):
    prompt: int = 0
    """Of all the calls together."""
    completion: int = 0
    repeated: int = 0
    """The part of `prompt` that a self-hosted engine was sent again, and has in its prefix cache."""
    estimated: bool = False
    cached: int = 0
    written: int = 0
    """The parts of `prompt` that the provider says it read from its cache, and wrote to it."""
    hourly: int = 0
    """The part of `written` that is kept for an hour, at a higher price."""
    billed: float | None = None
    """What the provider says that it cost."""


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return -(-size // BYTES_A_TOKEN)


def prompt_tokens(query: Query) -> int:
    """An estimate, from the parts of a request that a model reads."""
    messages = query.body["messages"]
    structures = [query.request.tools, *(message.get("tool_calls") for message in messages)]
    contents = (message.content for message in query.request.messages)
    media = sum(part.text is None for parts in contents if isinstance(parts, list) for part in parts)
    return (
        sum(text_tokens(text) + TURN_TOKENS for _, text in query.turns)
        + sum(len(msgspec.json.encode(one)) for one in structures if one) // BYTES_A_TOKEN
        + MEDIA_TOKENS * media
    )


def _added_text(call: Call) -> str:
    """What a strategy has put in a call's prompt, after the caller's."""
    task, parent = call.spec.task, call.spec.parent
    if isinstance(task, Ask):
        return "".join(text for _, text in task.turns)
    if isinstance(task, Score):
        return task.text
    return "" if task is None or parent is None else parent.text


class Meter:
    """One attempt at a call, from the moment at which it is sent."""

    def __init__(
        self, call: Call, reply: Reply, engine: Engine, model: str, chunk: int | None, limit: int | None
    ) -> None:
        self.call, self.reply, self.engine, self.model, self.chunk = call, reply, engine, model, chunk
        self.limit, self._callers_prompt = limit, 0
        self.whole = False
        """Whether the engine ended it."""
        spec = call.spec
        self.prompt_key: Hashable = (model, spec.tier, id(spec.params)) if spec.task is None else id(self)
        """Equal for calls that have one prompt."""
        self.reserved = 0
        """Tokens that a further call is adding to the reply."""
        self.behind = False
        """Whether the router is waiting for its client, while the engine's chunks pile up unread."""
        self._pace = engine.paces.of(model)
        self._sent: float | None = None
        self._ended: float | None = None
        self._first_at = self._last_at = 0.0
        self._first_tokens = self._last_tokens = self._step = 0
        self.begun = self._broke = False

    def start(self, callers_prompt: int) -> None:
        self._sent, self._callers_prompt = time.monotonic(), callers_prompt

    def void(self) -> None:
        """The engine did not take it up."""
        self._sent = None

    def advance(self) -> None:
        """The reply has begun, or has more tokens."""
        now, tokens = time.monotonic(), self.reply.tokens
        if not self.begun or tokens == 1:  # The wait for the first token is the prompt's.
            self.begun, self._first_at, self._first_tokens = True, now, tokens
        else:
            self._step = tokens - self._last_tokens
            if self.chunk != 1 and self.reply.counted:
                self._pace.wrote(self._step, now - self._last_at)
        self._last_at, self._last_tokens = now, tokens

    def finish(self) -> None:
        if self.whole:
            return
        self.stop()
        self.whole = True
        if self._sent is not None and self._ended is not None and self.reply.counted:
            self._pace.ended(self.reply.tokens)
            if self.reply.tokens >= WORTH_TIMING and (self.chunk in (None, 1) or not self._step):
                self._pace.wrote(self.reply.tokens, self._ended - self._sent)

    def stop(self, error: EngineError | None = None) -> None:
        """Its connection has closed."""
        if self._ended is not None:
            return
        self._ended, self._broke = time.monotonic(), error is not None
        turned_away = (
            error is not None and not self.reply.tokens and (error.refused or error.status in (429, 503))
        )
        if turned_away or isinstance(error, Rejected | Unreachable):
            self.void()

    @property
    def sent(self) -> bool:
        return self._sent is not None

    @property
    def times(self) -> tuple[float | None, float | None]:
        """When it was sent and when it ended, on the monotonic clock."""
        return self._sent, self._ended

    @property
    def exact(self) -> bool:
        return self.whole and self.reply.counted and not self.reserved

    def prompt_guess(self) -> int:
        guess = self._callers_prompt + text_tokens(_added_text(self.call))
        return min(guess, self.engine.window(self.model) or guess)

    def completion(self, longest: int) -> int:
        """`longest` is the longest sample of the same prompt that has finished."""
        seen = self._seen() + self.reserved
        if self.whole or self._sent is None:
            return seen
        now, streamed = self._ended or time.monotonic(), self.chunk is not None
        provider = self.engine.provider
        counts = self.reply.usage or (provider.running_count and not provider.guessed)
        guess: float
        if self._broke and streamed:
            guess = seen
        elif not provider.cancel_saves:
            guess = RUNS_ON * max(seen, longest or self._pace.length or 0)
            if not longest:
                timed = UNKNOWN_LENGTH if self._pace.length is None else self._pace.speed * (now - self._sent)
                guess = max(guess, timed)
        elif not streamed:
            guess = self._pace.speed * (now - self._sent)
        elif seen or (self.begun and counts):
            guess = seen + self._unseen(now)
        else:  # It is in the engine's queue, unless the engine is one that hides its thinking.
            hides = provider.guessed and self._pace.length is not None
            guess = self._pace.speed * (now - self._sent) if hides else 0
        most = self.limit or self.engine.window(self.model) or LONGEST_GUESS
        return max(seen, min(round(guess), most))

    def _seen(self) -> int:
        reply = self.reply
        if reply.counted or reply.size <= TOKEN_CHARACTERS * reply.pieces:
            return reply.tokens
        return max(reply.tokens, text_tokens(reply.full_text))

    def _unseen(self, now: float) -> float:
        """Tokens made since the last chunk, at the sample's own speed or else at the engine's."""
        timed = self._last_at - self._first_at
        speed = (self._last_tokens - self._first_tokens) / timed if timed else self._pace.speed
        made = speed * (now - self._last_at)
        asked = self.chunk if self.chunk and self.engine.provider_for(self.model).coarse_chunks else 1
        return made if self.behind else min(made, self._step or asked)


class Meters:
    """Those of one request."""

    def __init__(self) -> None:
        self.all: list[Meter] = []
        self.held = 0
        """About how many bytes the request's replies take."""

    def charges(self) -> dict[Call, Charge]:
        """Each call's, with its retries."""
        # Where a call failed by a refusal, its cancelled twins were about to be refused too.
        refused = {meter.prompt_key for meter in self.all if meter.reply.error and meter.reply.error.refused}
        meters = [m for m in self.all if m.sent and (m.begun or m.whole or m.prompt_key not in refused)]
        usages: dict[Hashable, Json] = {}
        longest: defaultdict[Hashable, int] = defaultdict(int)
        for meter in meters:
            if meter.reply.usage.get("prompt_tokens"):
                usages[meter.prompt_key] = meter.reply.usage
            if meter.exact:
                longest[meter.prompt_key] = max(longest[meter.prompt_key], meter.reply.tokens)
        charges: dict[Call, Charge] = {}
        cached: dict[Hashable, int] = {}
        for meter in meters:
            key, reply, place = meter.prompt_key, meter.reply, (meter.engine, meter.model)
            usage = reply.usage if reply.usage.get("prompt_tokens") else usages.get(key, {})
            prompt = usage.get("prompt_tokens") or meter.prompt_guess()
            details = usage.get("prompt_tokens_details") or {}
            read = min(prompt, details.get("cached_tokens", 0))
            repeated = 0 if meter.engine.provider.hosted else min(prompt, cached.get(place, 0))
            cached.setdefault(place, prompt)
            charge = Charge(
                prompt + reply.resent_tokens,
                meter.completion(longest[key]),
                repeated + reply.resent_tokens,
                not (meter.exact and key in usages),
                cached=read,
                written=min(prompt - read, details.get("cache_write_tokens", 0)),
                hourly=details.get("cache_write_1h_tokens", 0),
                billed=reply.usage.get("cost") if meter.whole else None,
            )
            charges[meter.call] = total(charges[meter.call], charge) if meter.call in charges else charge
        return charges


def total(*charges: Charge) -> Charge:
    if len(charges) == 1:
        return charges[0]
    billed = [charge.billed for charge in charges if charge.billed is not None]
    return Charge(
        sum(charge.prompt for charge in charges),
        sum(charge.completion for charge in charges),
        sum(charge.repeated for charge in charges),
        any(charge.estimated for charge in charges),
        sum(charge.cached for charge in charges),
        sum(charge.written for charge in charges),
        sum(charge.hourly for charge in charges),
        sum(billed) if billed and len(billed) == len(charges) else None,
    )
