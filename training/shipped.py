"""Train the policy that ships with the package, and cross-validate it for the dashboard.

    python -m training.shipped FOLDER

FOLDER holds traces named like `aime.gpt-oss-20b.jsonl.gz`. Only the MIT-licensed sets are read.
"""

import argparse
from pathlib import Path

from thinkrate.router.files.policies import save_policy
from thinkrate.router.files.text import replacing
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.evaluation.run import Protocol, evaluate
from thinkrate.router.offline.evaluation.scorecard import encode_evaluation
from thinkrate.router.offline.training.run import train
from thinkrate.router.replay.datasets import questions_from

SHIPPED = Path(__file__).parent.parent / "router" / "shipped"
SETS = ("aime", "gpqa", "math500")
CREDIT = (
    "Recordings: jkomiyama/BoInf-code-publish, commit fbcb097 (MIT licence). "
    "Questions and answers: the authors of AIME, GPQA and MATH."
)


def licensed(folder: Path) -> list[Path]:
    return sorted(path for name in SETS for path in folder.glob(f"{name}.*.jsonl.gz"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=8, help="of the cross-validation; 0 to skip it")
    args = parser.parse_args()
    paths = licensed(args.folder)
    questions = questions_from(read_traces(paths, texts=False))
    policy = train(questions, sources=[path.name for path in paths], credit=CREDIT)
    save_policy(policy, SHIPPED)
    print(policy.version, policy.card.verdict)
    if args.repeats:
        held_out = evaluate(questions, None, Protocol(folds=3, repeats=args.repeats))
        with replacing(SHIPPED / "evaluation.json") as file:
            file.write(encode_evaluation(held_out))


if __name__ == "__main__":
    main()
