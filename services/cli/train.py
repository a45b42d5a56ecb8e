from pathlib import Path
from typing import Annotated

from thinkrate.router.learning.settings import StoreLocation
from thinkrate.services.server.settings import section


def train(
    traces: list[Path], /, *, out: Path, where: Annotated[StoreLocation | None, section("Versions")] = None
) -> None:
    """Learn a policy from traces, with labels or without.

    Parameters
    ----------
    traces
        Trace files, plain or gzipped, or folders of them.
    out
        The folder to write the policy to, for `serve --policy` and `evaluate --policy`.
    """
    from thinkrate.router.files.policies import check_folder, save_policy
    from thinkrate.router.files.traces import read_traces, trace_files
    from thinkrate.router.learning.versions.publishing import publish
    from thinkrate.router.offline.training import run as training
    from thinkrate.router.replay.datasets import questions_from
    from thinkrate.services.cli.progress import QUIET_SECONDS, stages
    from thinkrate.services.cli.training_screen import print_advice, print_screen

    check_folder(out)
    with stages(QUIET_SECONDS) as progress:
        questions = questions_from(read_traces(traces, texts=False))
        policy = training.train(
            questions, sources=[path.name for path in trace_files(traces)], progress=progress
        )
    save_policy(policy, out)
    print_screen(policy, questions)
    print(f"\nWrote policy {policy.version} to {out}.", flush=True)
    print(publish(policy, where or StoreLocation()))
    print_advice(policy, questions, out)
