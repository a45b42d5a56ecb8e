from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from thinkrate.router.learning.settings import Whereabouts
from thinkrate.services.server.settings import section

if TYPE_CHECKING:
    from thinkrate.policies.policy import Policy


def train(
    traces: list[Path], /, *, out: Path, where: Annotated[Whereabouts | None, section("Versions")] = None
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
    from thinkrate.router.learning.publishing import publish
    from thinkrate.router.offline.training import run as training
    from thinkrate.router.replay.datasets import questions_from
    from thinkrate.services.cli.progress import stages

    check_folder(out)
    with stages() as progress:
        questions = questions_from(read_traces(traces, texts=False))
        policy = training.train(
            questions, sources=[path.name for path in trace_files(traces)], progress=progress
        )
    save_policy(policy, out)
    print(_summary(policy))
    print(f"\nWrote policy {policy.version} to {out}.", flush=True)
    print(publish(policy, where or Whereabouts()))


def _summary(policy: "Policy") -> str:
    card = policy.card
    results = {position.weights: position.result for position in card.curve}
    votes = [*card.fixed["vote"].items()]
    rows = {
        "single": card.fixed["single"]["samples 1"],
        **{f"auto, effort {effort}": results[weights] for effort, weights in policy.efforts.items()},
        **{f"vote, {name}": own for name, own in votes if name in ("samples 8", votes[-1][0])},
    }
    measure = "accuracy" if card.labelled else "agreement"
    lines = [
        f"Trained on {card.questions:,} questions ({card.labelled:,} labelled), "
        f"with {card.samples:,} samples of {', '.join(card.models)}.",
        card.verdict,
        *(f"It runs the arm {arm.name} on prompts where that is better." for arm in policy.arms),
        f"\n{'Held out':<22}{measure:>10}{'tokens':>10}{'wait':>10}",
    ]
    for name, own in rows.items():
        tokens, wait = own.tokens * card.typical, own.wait * card.typical
        lines.append(f"{name:<22}{own.accuracy:>10.1%}{tokens:>10,.0f}{wait:>10,.0f}")
    return "\n".join(lines)
