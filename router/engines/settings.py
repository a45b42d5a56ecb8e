"""The operator's settings for engines. Each field is an option, a variable and a TOML key."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.address import tidied
from thinkrate.router.engines.providers import EngineKind
from thinkrate.router.settings import require


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    upstream: list[str] = field(default_factory=list)
    """An engine's URL, with or without /v1. Repeat for several. Options may follow, as `#kind=azure`."""
    upstream_key: list[str] = field(default_factory=list, repr=False)
    """The API key of each upstream, in order; `-` for one that has none."""
    engine: EngineKind | None = None
    """What the upstreams run, if neither their addresses nor their model lists say."""
    upstream_timeout: float = 600
    """Seconds without a new token after which a call has failed."""

    def __post_init__(self) -> None:
        urls = [url for given in self.upstream for url in re.split(r",(?=\s*https?://|$)", given) if url]
        keys = [key.strip() for key in self.upstream_key]
        object.__setattr__(self, "upstream", [tidied(url) for url in urls])
        object.__setattr__(self, "upstream_key", keys)
        require(self, ("upstream_timeout",), least=0.001)
        if not all(key.isascii() and key.isprintable() for key in keys):
            raise InputError("An --upstream-key has a character that a header cannot carry.", "upstream_key")
        if any(urlsplit(url).username and key != "-" for url, key in zip(self.upstream, keys, strict=False)):
            raise InputError("Give an upstream either a key or a user in its URL, not both.", "upstream_key")
