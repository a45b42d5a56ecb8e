"""Start an inference engine on this machine, and stop it again."""

import asyncio
import os
import re
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import aiohttp

from thinkrate.estimators.errors import InputError

PRIVATE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
# The model hub hides its progress bars from a log file, unless they are at this position.
SHOW_DOWNLOADS = {"TQDM_POSITION": "-1"}
ON_CPU = "THINKRATE_ENGINE_ON_CPU"
REPORT_SECONDS = 2
GRACE_SECONDS = 5
TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
EXCEPTION = re.compile(r"\b\w*(?:Error|Exception): (.+)")


@asynccontextmanager
async def local_engine(
    model: str, log: Path, progress: Callable[[str], None], cpu_threads: int | None = None
) -> AsyncIterator[str]:
    """Serve `model` on loopback and yield the base URL. The engine ends when this process does, however.

    An engine takes a whole GPU or every core. With `cpu_threads` it keeps to the CPU, so several can run.
    """
    if not all(find_spec(name) for name in ("torch", "transformers", "accelerate")):
        raise InputError(
            "A local model needs an engine: pip install 'thinkrate[local]', or with a GPU 'thinkrate[vllm]'.",
            "local",
        )
    on_cpu = {ON_CPU: "1", "OMP_NUM_THREADS": str(cpu_threads)} if cpu_threads else {}
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        engine = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-u", "-m", "thinkrate.router.engines.launch", model, str(port)),
            stdin=asyncio.subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=os.environ | PRIVATE | SHOW_DOWNLOADS | on_cpu,
            start_new_session=True,
        )
    try:
        await _started(engine, url, model, log, progress)
        yield url
    finally:
        await _stop(engine)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
    return port


async def _started(
    engine: asyncio.subprocess.Process, url: str, model: str, log: Path, progress: Callable[[str], None]
) -> None:
    began = report_at = time.monotonic()
    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout(REPORT_SECONDS)) as session:
        while engine.returncode is None:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with session.get("/health", raise_for_status=True):
                    return
            if (now := time.monotonic()) >= report_at:
                latest = "".join(_lines(log)[-1:]) or "starting the engine"
                progress(f"Loading {model} ({now - began:.0f} s): {latest[:100]}")
                report_at = now + REPORT_SECONDS
            await asyncio.sleep(0.2)
    raise InputError(f"Could not load {model}: {_cause(log, engine.returncode)} (full log: {log})", "local")


def _lines(log: Path) -> list[str]:
    text = TERMINAL_CODE.sub("", log.read_text(errors="replace"))
    return [line.strip() for line in text.splitlines() if line.strip()]


def _cause(log: Path, status: int) -> str:
    if status == -signal.SIGKILL:
        return "the engine was killed, which usually means that the model does not fit in memory"
    # vLLM ends with errors that only point back at the one that a worker logged earlier.
    errors = [
        found[1] for line in _lines(log) if (found := EXCEPTION.search(line)) and "root cause" not in line
    ]
    return errors[-1] if errors else f"the engine exited with status {status}"


async def _stop(engine: asyncio.subprocess.Process) -> None:
    try:
        with suppress(ProcessLookupError, TimeoutError):
            engine.terminate()
            await asyncio.wait_for(engine.wait(), GRACE_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(engine.pid, signal.SIGKILL)
    await engine.wait()
