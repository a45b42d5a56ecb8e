"""The scorers that the operator has configured, by name."""

import asyncio
import math
import pkgutil
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

import aiohttp
import msgspec
from msgspec import Meta, Struct

from thinkrate.estimators.errors import InputError
from thinkrate.policies.calls import Score
from thinkrate.policies.capabilities import JUDGE, JUDGE_TOKENS, LOGPROB, ScorerInfo
from thinkrate.router.engines.client import Engine, EngineError
from thinkrate.router.engines.fleet import KEEP_ALIVE
from thinkrate.router.execution.scorers.judge import Judge
from thinkrate.router.execution.scorers.remote import RemoteModel
from thinkrate.router.execution.scorers.reward import MARKER, RewardModel
from thinkrate.router.execution.scorers.verifiers import HttpVerifier, PythonVerifier
from thinkrate.router.query import Query
from thinkrate.router.settings import RoutingSettings

_LISTED = re.compile(r"(\w{1,64})=(orm|prm|judge|verifier|python):([^#]+)(?:#(.*))?", re.ASCII)
FORM = "NAME=KIND:TARGET, such as steps=prm:http://127.0.0.1:8001. Kinds: orm, prm, judge, verifier, python."

Scorer = RewardModel | HttpVerifier | PythonVerifier


class ScorerOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """What may follow a scorer's target, as `#key=value&key=value`."""

    model: str | None = None
    marker: Annotated[str, Meta(min_length=1)] = MARKER
    tokens: Annotated[int, Meta(ge=1)] = JUDGE_TOKENS
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 60
    steps: bool = False


class ScorerRegistry:
    def __init__(self) -> None:
        self.info: dict[str, ScorerInfo] = {}
        self.judges = {JUDGE: Judge()}
        """Those that generate, and so are called as samples are."""
        self._scorers: dict[str, tuple[Scorer, float]] = {}

    async def scores(self, query: Query, tasks: Sequence[Score]) -> list[float | None]:
        """Ask one scorer, which is not a judge. What is not a finite number is no score."""
        if tasks[0].scorer not in self._scorers:
            raise EngineError("It is not configured.")
        scorer, seconds = self._scorers[tasks[0].scorer]
        try:
            async with asyncio.timeout(seconds):
                return list(map(_finite, await scorer.scores(query, tasks)))
        except TimeoutError as error:
            raise EngineError(f"It took more than {seconds:g} s.", 504) from error

    def add(
        self, listed: str, keys: dict[str, str], session: aiohttp.ClientSession, stack: AsyncExitStack
    ) -> None:
        if not (found := _LISTED.fullmatch(listed.strip())):
            raise InputError(
                f"Cannot read the scorer {listed.partition(':')[0][:80]!r}. Write {FORM}", "scorer"
            )
        name, kind, target, fragment = found.groups()
        if name in self.info or name == LOGPROB or (name == JUDGE and kind != JUDGE):
            raise InputError(f"The scorer name {name!r} is taken.", "scorer")
        try:
            options = msgspec.convert(
                dict(parse_qsl(fragment, keep_blank_values=True)), ScorerOptions, strict=False
            )
        except msgspec.ValidationError as error:
            raise InputError(str(InputError.invalid(error, f"scorer {name!r}")), "scorer") from None
        self.info[name] = ScorerInfo(options.tokens if kind == "judge" else 0, kind == "prm" or options.steps)
        if kind == "python":
            verifier = PythonVerifier(_function(name, target))
            stack.callback(verifier.close)
            self._scorers[name] = verifier, options.timeout
            return
        if not re.match(r"https?://[^/]", target):
            raise InputError(f"The scorer {name!r} needs a URL, such as http://127.0.0.1:8001.", "scorer")
        parts = urlsplit(target)
        origin = f"{parts.scheme}://{parts.netloc}"
        engine = Engine(
            session, f"{origin}#kind=generic" if kind == "verifier" else target, keys.get(name), None
        )
        remote = RemoteModel(engine, options.model)
        if kind == "judge":
            self.judges[name] = Judge(remote)
        elif kind == "verifier":
            self._scorers[name] = HttpVerifier(engine, target[len(origin) :]), options.timeout
        else:
            self._scorers[name] = (
                RewardModel(remote, options.marker if kind == "prm" else None),
                options.timeout,
            )


@asynccontextmanager
async def open_scorers(settings: RoutingSettings) -> AsyncIterator[ScorerRegistry]:
    """No scorer is contacted before a request needs it, so one that is down does not stop the router."""
    scorers, keys = ScorerRegistry(), dict(pair.partition("=")[::2] for pair in settings.scorer_key)
    async with AsyncExitStack() as stack:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE),
            timeout=aiohttp.ClientTimeout(sock_connect=5, sock_read=600),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        await stack.enter_async_context(session)
        for listed in settings.scorer:
            scorers.add(listed, keys, session, stack)
        if not keys.keys() <= scorers.info.keys():
            raise InputError(
                "Write each scorer's key as NAME=KEY, with the name of a --scorer.", "scorer_key"
            )
        if settings.auto_scorer not in (None, JUDGE, *scorers.info):
            known = ", ".join(dict.fromkeys([JUDGE, *scorers.info]))
            raise InputError(
                f"`auto_scorer` is {settings.auto_scorer!r}. Choose from: {known}.", "auto_scorer"
            )
        yield scorers


def _function(name: str, target: str) -> Any:
    try:
        function = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot load the scorer {name!r} from {target}: {error}", "scorer") from None
    if not callable(function):
        raise InputError(f"The scorer {name!r} must name a function, as package.module:function.", "scorer")
    return function


def _finite(value: Any) -> float | None:
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
