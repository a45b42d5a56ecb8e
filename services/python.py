"""thinkrate from Python: `record`, `train` and `evaluate`, and `ask` or `connect` with no server."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.core import Router, open_router
from thinkrate.router.engines.client import EngineError
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.files.policies import check_folder, load_policy, save_policy
from thinkrate.router.files.text import replacing
from thinkrate.router.files.traces import check_trace_name, read_traces, trace_files
from thinkrate.router.offline.evaluation import judging
from thinkrate.router.offline.evaluation import run as evaluation
from thinkrate.router.offline.evaluation.run import Progress, Protocol
from thinkrate.router.offline.evaluation.scorecard import Evaluation, encode_evaluation, load_evaluation
from thinkrate.router.offline.prompts.reading import Columns, read_prompts
from thinkrate.router.offline.recording import run as recording
from thinkrate.router.offline.recording.grading import Grader
from thinkrate.router.offline.recording.patience import served_model
from thinkrate.router.offline.recording.run import RecordingJob, Status
from thinkrate.router.query import Query
from thinkrate.router.replay.datasets import questions_from
from thinkrate.router.settings import RoutingSettings

__all__ = [
    "Answer",
    "Client",
    "Columns",
    "EngineError",
    "EngineSettings",
    "Evaluation",
    "InputError",
    "Policy",
    "Status",
    "ask",
    "connect",
    "evaluate",
    "load_evaluation",
    "record",
    "train",
]

File = str | PathLike[str]
Upstream = str | Sequence[str] | EngineSettings
Conversation = str | Sequence[Mapping[str, Any]]
Value = TypeVar("Value")

LISTS = ("efforts", "prices", "mean_tokens", "arms", "scorer", "scorer_key", "vote_on")

logger = logging.getLogger(__name__)


class Answer(Struct, frozen=True):
    text: str
    """The chosen sample's reply, without its thinking."""
    answer: str | None
    """The final answer, as extracted from it."""
    message: dict[str, Any]
    receipt: dict[str, Any]


class Client:
    def __init__(self, router: Router, model: str | None) -> None:
        self._router, self._model = router, served_model(router, model)

    async def ask(
        self, prompt: Conversation, *, fields: Mapping[str, Any] | None = None, **options: Any
    ) -> Answer:
        """`steering` is a request's `thinkrate` object, and `fields` the rest, such as `temperature`."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        body = {"model": self._model, "messages": messages, **(fields or {}), "thinkrate": options}
        result = await self._router.route(Query.parse(body))
        reply = result.chosen[0]
        return Answer(
            split_thinking(reply.text())[1], reply.answer, result.choices()[0]["message"], result.receipt()
        )


@asynccontextmanager
async def connect(
    upstream: Upstream, *, model: str | None = None, policy: File | None = None, **routing: Any
) -> AsyncIterator[Client]:
    """Run strategies in this process. `routing` are the fields of `RoutingSettings`, such as `scorer`."""
    settings = RoutingSettings(policy=None if policy is None else Path(policy), **_listed(routing))
    async with open_router(_engines(upstream), settings) as router:
        yield Client(router, model)


def ask(
    prompt: Conversation,
    upstream: Upstream,
    *,
    model: str | None = None,
    policy: File | None = None,
    **options: Any,
) -> Answer:
    """Connect, ask one question with the options of `Client.ask`, and disconnect."""

    async def run() -> Answer:
        async with connect(upstream, model=model, policy=policy) as client:
            return await client.ask(prompt, **options)

    return _wait(run())


def record(
    prompts: File,
    upstream: Upstream,
    out: File,
    *,
    columns: Columns | None = None,
    limit: int | None = None,
    grader: Grader | None = None,
    scorer: Sequence[str] = (),
    scorer_key: Sequence[str] = (),
    progress: Callable[[Status], None] = lambda _: None,
    **options: Any,
) -> Status:
    """Sample a file's prompts into traces, or resume doing so. `options` are the fields of `RecordingJob`."""
    order, source = RecordingJob(**_listed(options)), Path(prompts)
    _refuse_overwriting([Path(out)], [source])
    check_trace_name(Path(out))
    if limit is not None and limit < 1:
        raise InputError(f"`limit` is {limit}, and must be at least 1.", "limit")
    chosen = read_prompts(source, columns or Columns(), order.seed or 0)[:limit]
    dataset = source.name.partition(".")[0]

    async def run() -> Status:
        routing = RoutingSettings(scorer=_several(scorer), scorer_key=_several(scorer_key))
        async with open_router(_engines(upstream), routing) as router:
            return await recording.record(
                router, chosen, Path(out), order, dataset=dataset, grader=grader, progress=progress
            )

    return _wait(run())


def train(
    traces: File | Sequence[File], out: File | None = None, *, progress: Progress = lambda *_: None
) -> Policy:
    """Learn a policy, and write it to the folder `out` if one is given."""
    from thinkrate.router.offline.training import run as training

    if out is not None:
        check_folder(Path(out))
    paths = list(trace_files(_paths(traces)))
    questions = questions_from(read_traces(paths, texts=False))
    policy = training.train(questions, sources=[path.name for path in paths], progress=progress)
    if out is not None:
        save_policy(policy, Path(out))
    return policy


def evaluate(
    traces: File | Sequence[File],
    policy: Policy | File | None = None,
    *,
    episodes: File | None = None,
    json: File | None = None,
    report: File | None = None,
    judge: str | None = None,
    upstream: Upstream | None = None,
    judged: int = 100,
    progress: Progress = lambda *_: None,
    **options: Any,
) -> Evaluation:
    """Replay a policy (by default the shipped one) beside the fixed strategies.

    `options` are the fields of `Protocol`. `judge` names a model on `upstream`, to measure underthinking.
    """
    protocol, paths = Protocol(**_listed(options)), _paths(traces)
    if protocol.folds is not None and policy is not None:
        raise InputError(
            "Give a policy to score, or folds to train and score in turn, but not both.", "folds"
        )
    if protocol.folds is None and not isinstance(policy, Policy):
        policy = load_policy(None if policy is None else Path(policy))
    assert policy is None or isinstance(policy, Policy)
    outputs = [None if file is None else Path(file) for file in (episodes, json, report)]
    _refuse_overwriting(list(filter(None, outputs)), paths)
    questions = questions_from(read_traces(paths, texts=judge is not None))
    if policy and (seen := [path.name for path in trace_files(paths) if path.name in policy.card.sources]):
        logger.warning(
            "The policy was trained on %s. Its own questions flatter it: score others, or use --folds.",
            ", ".join(seen),
        )

    async def judge_all(model: str) -> judging.Judgements:
        async with open_router(_engines(upstream or EngineSettings())) as router:
            return await judging.judge(router, model, questions, judged, progress)

    with ExitStack() as stack:
        lines, whole, page = (stack.enter_context(replacing(path)) if path else None for path in outputs)
        judgements = None if judge is None else _wait(judge_all(judge))
        found = evaluation.evaluate(
            questions,
            policy,
            protocol,
            episodes=lines,
            underthinking=lambda own: judgements.underthinking(own) if judgements else None,
            progress=progress,
        )
        if whole:
            whole.write(encode_evaluation(found))
        if page:
            from thinkrate.services.dashboard.report import render

            page.write(render([found]).encode())
    return found


def _engines(upstream: Upstream) -> EngineSettings:
    return upstream if isinstance(upstream, EngineSettings) else EngineSettings(upstream=_several(upstream))


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | PathLike | int | float) else list(given)


def _listed(options: Mapping[str, Any]) -> dict[str, Any]:
    """One value will do for a list of one."""
    return {name: _several(value) if name in LISTS else value for name, value in options.items()}


def _paths(files: File | Sequence[File]) -> list[Path]:
    return list(map(Path, _several(files)))


def _refuse_overwriting(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    taken = {path.resolve() for path in trace_files(inputs)}
    for path in outputs:
        if path.resolve() in taken:
            raise InputError(f"{path} is already read or written by this run. Name another file.")
        taken.add(path.resolve())


def _wait(work: Coroutine[Any, Any, Value]) -> Value:
    """Run to the end, also in a notebook, whose own event loop is running."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _wait_aside(work)
    return asyncio.run(work)


def _wait_aside(work: Coroutine[Any, Any, Value]) -> Value:
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)  # An interrupt must stop the spending too.
    finally:
        loop.close()
