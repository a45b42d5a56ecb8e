"""Install and start each proxy, at its default settings."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from benchmarks.overhead.measure import KEY
from tests.support.commands import PROGRAMS
from tests.support.wire import MODEL
from thinkrate.router.engines.local import free_port

HERE = Path(__file__).parent
PEERS = {"its-hub": "its-hub[iaas]==1.2.0", "litellm": "litellm[proxy]==1.108.22"}
QUIET = {"DO_NOT_TRACK": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}


@dataclass
class Running:
    url: str
    pid: int
    start_seconds: float


def install(work: Path) -> None:
    for name, requirement in PEERS.items():
        if not (work / name).exists():
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", work / name], check=True)
        subprocess.run([PROGRAMS / "uv", "pip", "install", "-q", "-p", work / name, requirement], check=True)


def command(name: str, work: Path, port: str, engine: str) -> list[str | Path]:
    if name == "thinkrate":
        options = ["--upstream", engine, "--scorer", f"fake=verifier:{engine}/verify", "--state", work / port]
        return [PROGRAMS / "thinkrate", "serve", "--port", port, *options]
    if name == "relay":
        return [sys.executable, HERE / "relay.py", port, engine]
    if name == "its-hub":
        return [work / name / "bin/python", HERE / "its_hub_app.py", port, engine, MODEL]
    route = {"model": f"openai/{MODEL}", "api_base": f"{engine}/v1", "api_key": KEY}
    models = [{"model_name": MODEL, "litellm_params": route}]
    config = work / "litellm.yaml"
    config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": KEY}}))
    return [work / name / "bin/litellm", "--config", config, "--host", "127.0.0.1", "--port", port]


@contextmanager
def started(arguments: list[str | Path], port: int, log: Path) -> Iterator[Running]:
    url, began = f"http://127.0.0.1:{port}", time.perf_counter()
    with (
        log.open("wb") as output,
        subprocess.Popen(arguments, stdout=output, stderr=output, env=os.environ | QUIET) as process,
    ):
        try:
            while not answers(url):
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            yield Running(url, process.pid, time.perf_counter() - began)
        finally:
            process.terminate()


def answers(url: str) -> bool:
    try:
        urlopen(f"{url}/readyz").close()
    except OSError as error:
        return isinstance(error, HTTPError)
    return True


@contextmanager
def proxy(name: str, work: Path, engine: str, *options: str) -> Iterator[Running]:
    port = free_port()
    with started([*command(name, work, str(port), engine), *options], port, work / f"{name}.log") as running:
        yield running
