"""Real vLLM on the CPU, from the environment that scripts/test makes."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from thinkrate.router.engines.local import PRIVATE, free_port

ENVIRONMENT = Path(__file__).parents[2] / ".venv-vllm"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START_SECONDS = 540
PLUGIN = ("--logits-processors", "thinkrate.router.engines.thought_penalty:ThoughtPenalty")
TOOLS = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
SHOW_PENALTIES = ("--logprobs-mode", "processed_logprobs")


@dataclass(frozen=True)
class Vllm:
    url: str
    model: str

    def counter(self, name, **labels):
        """The sum of the Prometheus samples `vllm:<name>` that carry `labels`."""
        with urlopen(f"{self.url}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"vllm:{name}" and labels.items() <= sample.labels.items()
        ]
        assert values, f"vLLM has no {name} with {labels}"
        return sum(values)

    def settled(self):
        """Wait until the engine has stopped generating, and return how many tokens it has made in all."""
        tokens = None
        while tokens != (tokens := self.counter("generation_tokens_total")) or self.counter(
            "num_requests_running"
        ):
            time.sleep(0.5)
        return tokens


def cpu_settings():
    """One thread that never spins: more are much slower on a busy machine."""
    settings = {
        "OMP_NUM_THREADS": "1",
        "KMP_BLOCKTIME": "0",
        "LD_PRELOAD": str(ENVIRONMENT / "lib" / "libiomp5.so"),
        "TORCHDYNAMO_DISABLE": "1",
        "VLLM_CPU_KVCACHE_SPACE": "2",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    return os.environ | PRIVATE | settings


@contextmanager
def start_vllm(log, *arguments, model=SMALL_MODEL):
    """Run vLLM with further command-line `arguments`, writing its output to the path `log`."""
    assert ENVIRONMENT.exists(), "Run scripts/test once, to install vLLM"
    port = free_port()
    command = [ENVIRONMENT / "bin" / "python", "-m", "thinkrate.router.engines.launch", model, str(port)]
    command += ["--dtype", "float32", "--max-model-len", "2048", "--block-size", "32", "--enforce-eager"]
    command += ["--max-num-seqs", "64", "--max-num-batched-tokens", "2048", *arguments]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=cpu_settings(),
            start_new_session=True,
        ) as process,
    ):
        try:
            url = f"http://127.0.0.1:{port}"
            deadline = time.monotonic() + START_SECONDS
            while not answers_ok(f"{url}/health"):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-8000:]
                time.sleep(0.5)
            yield Vllm(url, model)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def answers_ok(url):
    with suppress(OSError), urlopen(url, timeout=5):
        return True
    return False


@pytest.fixture(scope="session")
def vllm(tmp_path_factory):
    """One engine for the whole suite. TEST_VLLM_URL names a running one, with the same arguments."""
    if url := os.environ.get("TEST_VLLM_URL"):
        yield Vllm(url, SMALL_MODEL)
    else:
        with start_vllm(
            tmp_path_factory.mktemp("vllm") / "engine.log", *PLUGIN, *SHOW_PENALTIES, *TOOLS
        ) as engine:
            yield engine
