"""TRACER's side of `benchmarks.student`, run by an interpreter that has tracer-llm.

For each agreement that it is asked to keep, it prints the label that TRACER gives to each scored embedding,
or null. Its defaults stand, except that gradient boosting is skipped, as its manual advises for many classes.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tracer


def main(folder: Path, agreements: list[float]) -> None:
    given, traces, found = np.load(folder / "given.npz"), folder / "traces.jsonl", []
    lines = (
        json.dumps({"input": str(row), "teacher": str(text)}) for row, text in enumerate(given["labels"])
    )
    traces.write_text("\n".join(lines))
    for agreement in agreements:
        config = tracer.FitConfig(agreement, (agreement,), verbose=False, skip_candidates=("gbt",))
        fitted = tracer.fit(traces, folder / str(agreement), given["seen"], config)
        if fitted.manifest.selected_method is None:
            found.append([None] * len(given["scored"]))
        else:
            found.append(tracer.load_router(folder / str(agreement)).predict_batch(given["scored"])["labels"])
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(float, sys.argv[2:])))
