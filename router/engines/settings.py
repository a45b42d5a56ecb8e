"""The operator's settings for engines. Each field is an option, a variable and a TOML key."""

import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from thinkrate.estimators.errors import InputError
from thinkrate.router.settings import require

EngineKind = Literal["vllm", "sglang", "llamacpp", "ollama", "hosted", "transformers", "generic"]


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    upstream: list[str] = field(default_factory=list)
    """An engine's URL, with or without /v1. Repeat for several."""
    upstream_key: list[str] = field(default_factory=list, repr=False)
    """The API key of each upstream, in order; `-` for one that has none."""
    engine: EngineKind | None = None
    """What the upstreams run, if their model lists do not say."""
    upstream_timeout: float = 600
    """Seconds of silence after which a streamed call has failed."""

    def __post_init__(self) -> None:
        urls = [url for given in self.upstream for url in re.split(r",(?=\s*https?://|$)", given) if url]
        keys = [key.strip() for key in self.upstream_key]
        object.__setattr__(self, "upstream", [_base_url(url) for url in urls])
        object.__setattr__(self, "upstream_key", keys)
        require(self, ("upstream_timeout",), least=0.001)
        if not all(key.isascii() and key.isprintable() for key in keys):
            raise InputError("An --upstream-key has a character that a header cannot carry.", "upstream_key")
        if any(urlsplit(url).username and key != "-" for url, key in zip(self.upstream, keys, strict=False)):
            raise InputError("Give an upstream either a key or a user in its URL, not both.", "upstream_key")


def _base_url(given: str) -> str:
    """An engine's URL, less the endpoint that may have been pasted with it. It may hold a password."""
    url = given.strip().rstrip("/").removesuffix("/chat/completions").removesuffix("/models")
    fault = None
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            fault = "it needs http:// or https://, and a host"
        elif parts.query or parts.fragment:
            fault = "it can have no `?` or `#`"
        elif parts.port == 0:
            raise ValueError
    except ValueError:
        fault = "its host or port is not valid"
    if fault:
        raise InputError(f"An upstream must be a URL such as http://127.0.0.1:8000: {fault}.", "upstream")
    return url
