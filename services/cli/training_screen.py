"""A trained policy on one screen: what each effort gave on held-out questions, and which to serve."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median_low

from thinkrate.policies.cost_weights import Metrics
from thinkrate.policies.policy import DEPTH, Policy
from thinkrate.router.offline.evaluation.advice import ONE_SAMPLE, best_value, gate_warning
from thinkrate.router.offline.evaluation.protocol import DEFAULT_EFFORT
from thinkrate.router.offline.evaluation.traffic import gated_shares
from thinkrate.router.offline.training.cascade import describe
from thinkrate.router.replay.datasets import Question
from thinkrate.services.cli.terminal import listed, plain_console, printable, serve_command, table

GATED = 500
"""The most questions that are put through the router's gates."""
SINGLE = "one sample"


def print_screen(policy: Policy, questions: Sequence[Question]) -> None:
    card, console = policy.card, plain_console()
    print(
        f"Trained on {card.questions:,} questions ({card.labelled:,} with a right answer) "
        f"and {card.samples:,} samples of {listed(card.models)}.\n{printable(card.verdict)}"
    )
    if not all(question.is_cascade for question in questions):
        _print_efforts(policy)
    for line in describe(policy.cascades):
        print("\n".join(map(printable, line.split("\n"))))
    if warning := gate_warning(gated_shares(questions[:: 1 + len(questions) // GATED], policy)):
        console.print(
            f"{warning} The figures above leave that out: see `thinkrate evaluate`.", soft_wrap=True
        )


def print_advice(policy: Policy, questions: Sequence[Question], folder: Path) -> None:
    cascade, effort = any(question.is_cascade for question in questions), DEFAULT_EFFORT
    options = f"--effort {effort}"
    if cascade:
        print(f"\nUse effort {effort}, which aims at the last tier's answers for the least cost.")
    else:
        results = {SINGLE: policy.card.fixed["single"]["samples 1"], **_efforts(policy)}
        best = best_value({name: (own.accuracy, own.tokens) for name, own in results.items()})
        depth = median_low(len(question.groups) for question in questions)
        options = f"--{best}" + (f" --max-samples {depth}" if depth < DEPTH else "")
        if best == SINGLE:
            print("\nMore samples did not pay on these questions. Take one sample.")
            options = ONE_SAMPLE
        else:
            print(f"\nUse {best}, which gave the most for its cost.")
    print(f"  {serve_command(options, folder, cascade=cascade)}")


def _efforts(policy: Policy) -> dict[str, Metrics]:
    results = {position.weights: position.result for position in policy.card.curve}
    return {f"effort {effort}": results[weights] for effort, weights in policy.efforts.items()}


def _print_efforts(policy: Policy) -> None:
    card = policy.card
    single, votes = card.fixed["single"]["samples 1"], card.fixed["vote"]
    shown = {
        name.replace("samples", "vote of"): votes[name]
        for name in ("samples 8", [*votes][-1])
        if name in votes
    }
    # Models differ in length, so the mean of their relative figures is no count of tokens.
    columns = 6 if len(card.models) == 1 else 5
    noun = "Accuracy" if card.labelled == card.questions else "Agreement"
    rows = [
        (
            name,
            f"{own.accuracy:.1%}",
            "" if own is single else f"{100 * (own.accuracy - single.accuracy):+.1f}",
            f"{own.tokens / (single.tokens or 1):.2f}x",
            f"{own.wait / (single.wait or 1):.1f}x",
            f"{own.tokens * card.typical:,.0f}",
        )[:columns]
        for name, own in ({SINGLE: single} | shown | _efforts(policy)).items()
    ]
    heads = ("On held-out questions", noun, "Gain,\npoints", "Cost", "Wait", "Tokens\na query")[:columns]
    plain_console().print("", table("", heads, rows, 1))
    print("\nGain, cost and wait are against one sample.")
    if card.labelled < card.questions:
        print(
            f"{card.questions - card.labelled:,} questions have no right answer. Each is scored by agreement "
            "with a vote of its other samples, which overstates what a vote gains."
        )
