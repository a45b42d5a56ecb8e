"""`thinkrate serve` as users run it: a process of its own."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.engines import START_SECONDS, answers_ok
from tests.support.wire import eventually
from thinkrate.router.engines.local import free_port

PROGRAMS = Path(sys.executable).parent


@contextmanager
def serve_command(folder, *arguments, program=PROGRAMS / "thinkrate", env=None):
    """Yield the process and its URL once it is ready. Its output goes to `folder`/output."""
    port, log = free_port(), folder / "output"
    url, command = f"http://127.0.0.1:{port}", [program, "serve", "--port", str(port), *arguments]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, env=env) as process,
    ):
        try:
            eventually(lambda: process.poll() is not None or answers_ok(f"{url}/readyz"), START_SECONDS)
            assert process.poll() is None, log.read_text()
            yield process, url
        finally:
            process.kill()
