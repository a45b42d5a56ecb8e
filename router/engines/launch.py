"""The process behind `--local`: `python -m thinkrate.router.engines.launch MODEL PORT [VLLM ARGUMENTS]`.

Start it in a session of its own, with a pipe as standard input. It ends when that pipe closes.
"""

import os
import signal
import sys
import threading
from importlib.util import find_spec

from thinkrate.router.engines.local import ON_CPU


def end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


def vllm_options() -> list[str] | None:
    """What vLLM needs on this machine, or None if it cannot run here."""
    if find_spec("vllm") is None:
        return None
    from vllm.platforms import current_platform

    if current_platform.is_unspecified():
        return None
    # On a CPU, vLLM 0.32 dies when it splits the prompt of a request that has a seed.
    return [
        "--max-model-len",
        "auto",
        *(["--no-enable-chunked-prefill"] if current_platform.is_cpu() else []),
    ]


def main(model: str, port: str, *vllm_arguments: str) -> None:
    threading.Thread(target=end_with_parent, daemon=True).start()
    on_cpu = ON_CPU in os.environ
    if not on_cpu and (options := vllm_options()) is not None:
        from vllm.entrypoints.launchers.api_server.entry import main as vllm

        sys.argv = [
            "vllm",
            "--model",
            model,
            "--host",
            "127.0.0.1",
            "--port",
            port,
            *options,
            *vllm_arguments,
        ]
        vllm()
    else:
        from thinkrate.router.engines.transformers_serve import serve

        serve(model, int(port), on_cpu=on_cpu)


if __name__ == "__main__":
    main(*sys.argv[1:])
