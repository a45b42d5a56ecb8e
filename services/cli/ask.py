from dataclasses import asdict, dataclass
from typing import Annotated

from thinkrate.router.settings import Effort
from thinkrate.services.server.settings import DEFAULT_PORT, section


@dataclass(frozen=True, kw_only=True)
class AskOptions:
    strategy: str | None = None
    """A strategy in place of `auto`."""
    samples: int | None = None
    """The most samples to start."""
    budget: int | None = None
    """A hard cap on completion tokens."""
    effort: Effort | None = None
    """How much accuracy to buy."""


def ask(
    question: str,
    /,
    *,
    options: Annotated[AskOptions | None, section("Request options")] = None,
    port: int = DEFAULT_PORT,
    url: str | None = None,
    model: str | None = None,
    key: str | None = None,
) -> None:
    """Ask a running router a question, and see its answer, samples and receipt.

    Parameters
    ----------
    question
        What to ask.
    port
        The port of a router on this machine.
    url
        The URL of a router elsewhere.
    model
        The model to ask. The default is the first that the router lists.
    key
        Your API key, if the router has keys.
    """
    import asyncio

    from thinkrate.services.cli.asking import fetch, show

    given = {name: value for name, value in asdict(options or AskOptions()).items() if value is not None}
    show(asyncio.run(fetch(url or f"http://127.0.0.1:{port}", key, model, question, given)))
