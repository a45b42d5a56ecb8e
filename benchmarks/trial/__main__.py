import asyncio
import json
import sys

from benchmarks.trial.figures import figures
from benchmarks.trial.forms import in_form
from benchmarks.trial.options import parse
from benchmarks.trial.run import run
from benchmarks.workload import Json, read


def trial(arguments: list[str]) -> Json:
    files, options = parse(arguments)
    workload = in_form(read(files), options.form)
    splits = [] if options.baselines else asyncio.run(run(workload, options))
    return figures(workload, options.passes, splits)


if __name__ == "__main__":
    print(json.dumps(trial(sys.argv[1:])))
