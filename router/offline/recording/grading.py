"""Grade samples with the user's own program, where comparing answers cannot."""

import json
import os
import shlex
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from thinkrate.estimators.errors import InputError

Grader = Callable[[dict[str, Any]], bool]
"""Given `id`, `messages`, `response`, `answer` and the file's `row`, says whether the response is right."""


def command_grader(command: str, seconds: float) -> Grader:
    """A program that reads those as JSON, and prints `true` or `false` last. Running out of time is false."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"Cannot read the grader's command: {error}.", "grader") from None
    if not words or not seconds > 0:
        raise InputError("The grader needs a command, and a timeout above 0.", "grader")
    # It may run a model's code, which has no use for our keys.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("THINKRATE_")}

    def grade(case: dict[str, Any]) -> bool:
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                words, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, process_group=0
            )
        except OSError as error:
            raise InputError(f"Cannot run the grader {words[0]}: {error.strerror}.", "grader") from None
        with process:
            try:
                said, errors = process.communicate(json.dumps(case, default=str).encode(), seconds)
            except subprocess.TimeoutExpired:
                return False
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        verdict = said.strip().rpartition(b"\n")[2].strip().lower()
        if verdict not in (b"true", b"false"):
            raise InputError(
                f"The grader must print true or false last, but on {case['id']!r} it ended with status "
                f"{process.returncode}: {(errors or said)[-500:].decode(errors='replace').strip()}",
                "grader",
            )
        return verdict == b"true"

    return grade
