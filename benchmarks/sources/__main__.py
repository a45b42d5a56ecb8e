"""Build workloads from public recordings of real models, each at a pinned commit.

    python -m benchmarks.sources                    all of them
    python -m benchmarks.sources label-mmlu dates

Only the files that a workload needs are downloaded from GitHub. The recordings belong to those who made them,
and some state no licence, so do not commit or publish what this writes.
"""

import argparse
import sys
from pathlib import Path
from statistics import fmean

from benchmarks.sources import dates, facts, intents, letters, passages, programs, reasoning, science, tools
from benchmarks.sources.recipe import Recipe
from benchmarks.sources.repository import Clone, GitError
from benchmarks.workload import FOLDER, SUFFIX, Question, prompt_of, write

READERS = (letters, science, intents, reasoning, facts, dates, tools, passages, programs)
RECIPES: dict[str, Recipe] = {name: recipe for each in READERS for name, recipe in each.RECIPES.items()}


def build(recipe: Recipe, clone: Clone, path: Path) -> list[Question]:
    """The engine knows a question by its prompt, so of those that share one, only the last is kept."""
    distinct = {prompt_of(question.request): question for question in recipe.questions(clone)}
    write(path, recipe.tiers, distinct.values())
    return list(distinct.values())


def summary(recipe: Recipe, questions: list[Question]) -> str:
    samples = [sample for question in questions for sample in question.samples]
    right = [f"{tier} {fmean(s.right for s in samples if s.model == tier):.1%}" for tier in recipe.tiers]
    return f"{len(questions)} questions from {recipe.source.repository}. Right: {', '.join(right)}"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(RECIPES))
    parser.add_argument("--out", type=Path, default=FOLDER, metavar="FOLDER", help="default: %(default)s")
    parser.add_argument(
        "--clones", metavar="PATTERN", help="read clones that you have, such as 'src/{owner}/{name}'"
    )
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in RECIPES]:
        parser.error(f"there is no workload {unknown[0]}. There are {', '.join(RECIPES)}")
    failed = False
    for name in options.names or RECIPES:
        recipe = RECIPES[name]
        source = recipe.source
        try:
            clone = source.existing(options.clones) if options.clones else source.cloned(options.out / "git")
            questions = build(recipe, clone, options.out / (name + SUFFIX))
        except GitError as error:
            print(f"{name} was not built. {error}", file=sys.stderr)
            failed = True
        else:
            print(f"{name}: {summary(recipe, questions)}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
