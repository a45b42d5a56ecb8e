"""What `serve` shows a person while it starts."""

import asyncio
import json
import logging
import shlex
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from thinkrate.router.core import Router
from thinkrate.router.engines.local import local_engine

log = logging.getLogger(__name__)

EXAMPLE = "A crate holds 6 rows of 7 apples, and 5 are bruised. How many good apples are there?"


async def start_local(stack: AsyncExitStack, model: str, state: Path) -> str:
    from rich.console import Console
    from rich.text import Text

    await asyncio.to_thread(state.mkdir, mode=0o700, parents=True, exist_ok=True)
    console = Console(stderr=True, soft_wrap=not sys.stderr.isatty())
    with console.status(Text(f"Starting {model}")) as status:
        show = status.update if console.is_terminal else console.print
        return await stack.enter_async_context(
            local_engine(model, state / "engine.log", lambda line: show(Text(line)))
        )


def welcome(router: Router, host: str, port: int, *, keyed: bool = False) -> None:
    host = "localhost" if host in ("0.0.0.0", "::") else host
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    models = [model["id"] for model in router.models()]
    trained_on = router.policy.card.models
    if router.settings.policy is not None and models and not set(models) & set(trained_on):
        log.warning(
            "The policy was trained on %s, and the upstreams serve %s.",
            ", ".join(trained_on),
            ", ".join(models),
        )
    body = {"model": models[0] if models else "MODEL", "messages": [{"role": "user", "content": EXAMPLE}]}
    key, header = (' --key "$KEY"', ' -H "Authorization: Bearer $KEY"') if keyed else ("", "")
    print(
        f"thinkrate is serving at {url}/v1, with its dashboard at {url}/dashboard. Try:\n\n"
        f"  {shlex.quote(sys.argv[0])} ask --port {port}{key} {shlex.quote(EXAMPLE)}\n\n"
        f"  curl {url}/v1/chat/completions -H 'Content-Type: application/json'{header} \\\n"
        f"    -d {shlex.quote(json.dumps(body))}\n",
        file=sys.stderr,
        flush=True,
    )
