"""The worker process behind `grouping.Comparer`: a JSON pair of keys in, a line of 1 or 0 out."""

import json
import logging
import os
import signal
import sys

from thinkrate.estimators.answers.symbolic import same_value

NICENESS = 10
"""One key's slow formulas must not take the CPU that serves every key's requests."""


def main(cpu_seconds: float) -> None:
    logging.disable()  # Math-Verify logs the answers that it cannot parse.
    same_value(r"\frac{1}{\sqrt{2}}", r"\frac{\sqrt{2}}{2}")  # Loads the parser before the clock runs.
    os.nice(NICENESS)  # Only now, or on a busy machine the first comparison would time out.
    for line in sys.stdin:  # Ends when the parent does.
        # SIGPROF is not handled, so the kernel ends the process even inside one long multiplication.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        print(int(same_value(*json.loads(line))), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
