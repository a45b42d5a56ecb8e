"""Learn a policy from traces, and score it on them."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record
from thinkrate.policies.catalog import strategy_from
from thinkrate.policies.episode import Strategy
from thinkrate.policies.policy import Policy
from thinkrate.router.core import open_router
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.files import policies
from thinkrate.router.files import traces as trace_reading
from thinkrate.router.files.text import replacing
from thinkrate.router.files.traces import Trace, trace_files
from thinkrate.router.offline.evaluation import judging, scorecard
from thinkrate.router.offline.evaluation import run as evaluation
from thinkrate.router.offline.evaluation.run import Protocol
from thinkrate.router.offline.evaluation.scorecard import Evaluation
from thinkrate.router.offline.progress import Progress
from thinkrate.router.replay.datasets import questions_from
from thinkrate.services.python.arguments import (
    File,
    Upstream,
    engines_of,
    keywords,
    path_of,
    refuse_overwriting,
    settings_of,
    several,
)
from thinkrate.services.python.blocking import wait

Traces = File | Iterable[File | Record | Mapping[str, Any]]
"""Files and folders, or the traces themselves."""


def read_traces(traces: Traces) -> list[Trace]:
    return trace_reading.read_traces(_sources(traces))


def load_policy(path: File | None = None) -> Policy:
    """From a folder that `train` wrote; with no path, the policy that ships."""
    return policies.load_policy(None if path is None else path_of(path, "policy"))


def load_evaluation(path: File) -> Evaluation:
    return scorecard.load_evaluation(path_of(path, "path"))


@keywords()
def train(traces: Traces, out: File | None = None, *, progress: Progress = lambda *_: None) -> Policy:
    """Learn a policy, and write it to the folder `out` if one is given."""
    from thinkrate.router.offline.training import run as training

    folder, sources = None if out is None else path_of(out, "out"), _sources(traces)
    if folder is not None:
        policies.check_folder(folder)
    questions = questions_from(trace_reading.read_traces(sources, texts=False))
    names = [path.name for path in trace_files(_paths(sources))]
    policy = training.train(questions, sources=names, progress=progress)
    if folder is not None:
        policies.save_policy(policy, folder)
    return policy


@keywords(Protocol)
def evaluate(
    traces: Traces,
    policy: Policy | File | None = None,
    *,
    strategies: Mapping[str, Strategy | Mapping[str, Any]] | None = None,
    episodes: File | None = None,
    json: File | None = None,
    report: File | None = None,
    judge: str | None = None,
    upstream: Upstream | None = None,
    judged: int = 100,
    progress: Progress = lambda *_: None,
    **options: Any,
) -> Evaluation:
    """Replay a policy (by default the shipped one) beside the fixed strategies, and any `strategies`.

    `options` are the fields of `Protocol`. `judge` names a model on `upstream`, to measure underthinking.
    """
    for name in ("cascade", "task"):
        if isinstance(options.get(name), Mapping):
            options[name] = msgspec.json.encode(options[name]).decode()
    protocol, sources, own = settings_of(Protocol, options), _sources(traces), _strategies(strategies or {})
    folder = None if policy is None or isinstance(policy, Policy) else path_of(policy, "policy")
    trainer = None
    if protocol.folds is None:
        policy = policy if isinstance(policy, Policy) else load_policy(policy)
    elif policy is None:
        from thinkrate.router.offline.training import run as training

        trainer = training.train
    else:
        raise InputError(
            "Give a policy to score, or folds to train and score in turn, but not both.", "folds"
        )
    files = {"episodes": episodes, "json": json, "report": report}
    outputs = [None if file is None else path_of(file, name) for name, file in files.items()]
    refuse_overwriting(list(filter(None, outputs)), _paths(sources))
    questions = questions_from(trace_reading.read_traces(sources, texts=judge is not None))

    async def judge_all(model: str) -> judging.Judgements:
        async with open_router(engines_of(upstream or EngineSettings())) as router:
            return await judging.judge(router, model, questions, judged, progress)

    with ExitStack() as stack:
        lines, whole, page = (stack.enter_context(replacing(path)) if path else None for path in outputs)
        judgements = None if judge is None else wait(judge_all(judge))
        found = evaluation.evaluate(
            questions,
            policy,
            protocol,
            train=trainer,
            strategies=own,
            episodes=lines,
            underthinking=lambda asked: judgements.underthinking(asked) if judgements else None,
            progress=progress,
        )
        if whole:
            whole.write(scorecard.encode_evaluation(found))
        if page:
            from thinkrate.services.dashboard.report import render

            page.write(render([found], folder).encode())
    return found


def _sources(traces: Traces) -> list[Any]:
    return [path_of(one, "traces") if isinstance(one, str | PathLike) else one for one in several(traces)]


def _paths(sources: Iterable[Any]) -> list[Path]:
    return [source for source in sources if isinstance(source, Path)]


def _strategies(given: Mapping[str, Strategy | Mapping[str, Any]]) -> dict[str, Strategy]:
    """Each is an object with a `run` method, or a request's options, such as `{"strategy": "vote"}`."""
    if not isinstance(given, Mapping):
        raise InputError("`strategies` must map a name to each strategy.", "strategies")
    found = {name: strategy_from(one) if isinstance(one, Mapping) else one for name, one in given.items()}
    for name, strategy in found.items():
        if isinstance(strategy, type) or not callable(getattr(strategy, "run", None)):
            raise InputError(f"The strategy {name!r} must be an object with a `run` method.", "strategies")
    return found
