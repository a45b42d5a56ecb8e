"""A simulated cascade, for a terminal."""

from thinkrate.router.offline.simulation.cascade import CascadeRun
from thinkrate.services.cli.terminal import plain_console, printable, table


def print_cascade(run: CascadeRun, *, labelled: bool) -> None:
    console, noun = plain_console(), "Accuracy" if labelled else "Agreement"
    names = [printable(tier.name) for tier in run.tiers]
    alone = [
        (name, f"{right:.1%}", f"{cost:.2f}x") for name, (right, cost) in zip(names, run.alone, strict=True)
    ]
    console.print("", table("", ("Each tier alone", noun, "Cost"), alone, 1))
    rows = [
        (
            f"{own.until:,}",
            f"{100 * own.gain:+.1f}",
            f"{own.cost:.2f}x",
            *(f"{share:.0%}" for share in own.answered),
        )
        for own in run.periods
    ]
    console.print("", table("", ("Up to request", "Gain, points", "Cost", *names), rows, 0))
    print(f"\nGain and cost are against {names[-1]} alone. Under each tier is its share of the replies.")
    if run.idle:
        print(f"By the end, these tiers write almost no replies: {printable(', '.join(run.idle))}.")
