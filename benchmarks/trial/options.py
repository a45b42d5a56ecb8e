"""Serve a recorded workload through a real `thinkrate serve`, and grade what the client gets.

    python -m benchmarks.trial dates --passes 8 -- --match vote:8     what follows -- goes to `serve`
    python -m benchmarks.trial cascade-gsm8k --learn 3                learn on one half, serve the other
    python -m benchmarks.trial check-code --check --learn 1 -- --judge off

The engine does the counting, so audits, the judge and cancelled samples are paid for. $THINKRATE names
another command to try. It runs in a scratch folder, so give `serve` absolute paths. The result is one JSON
object, whose figures benchmarks/trial/figures.py defines.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.trial.forms import FORMS
from benchmarks.workload import add_folder_option, find


@dataclass(frozen=True)
class Options:
    form: str = "text"
    passes: int = 1
    train: bool = False
    labels: bool = False
    learn: int = 0
    feedback: float = 0
    judge: str = "fair"
    check: bool = False
    student: str | None = None
    baselines: bool = False
    serve: Sequence[str] = ()


def parse(arguments: list[str]) -> tuple[list[Path], Options]:
    """The workload's files, and how to try it."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("names", nargs="+", metavar="WORKLOAD", help="a name, a file, or several files of traces")
    add_folder_option(parser)
    add("--form", choices=FORMS, help="give the same replies as JSON under a schema, or as a tool call")
    add("--passes", type=int, help="how often each question is scored, each time with a new deal")
    add("--train", action="store_true", help="`record` and `train` on one half, serve the other, and swap")
    add("--labels", action="store_true", help="give `record` the right answers")
    add("--learn", type=int, metavar="PASSES", help="first serve the other half this often, unscored")
    add("--feedback", type=float, metavar="SHARE", help="tell the router if this share of replies was right")
    add("--judge", choices=("fair", "blind"), help="the simulated judge: a blind one calls every pair a tie")
    add("--check", action="store_true", help="requests name a verifier that knows the recorded test results")
    add("--student", choices=("alone", "first"), help="a student tier, in place of the cheap ones or first")
    add("--baselines", action="store_true", help="score only the fixed rules, with no router")
    given = vars(parser.parse_args(arguments[:end]))
    names, folder = given.pop("names"), given.pop("folder")
    options = Options(**given, serve=arguments[end + 1 :])
    if options.passes < 1 or options.learn < 0 or not 0 <= options.feedback <= 1:
        parser.error("--passes must be 1 or more, --learn 0 or more, and --feedback from 0 to 1")
    if options.labels and not options.train:
        parser.error("--labels needs --train")
    return [path for name in names for path in find(name, folder)], options
