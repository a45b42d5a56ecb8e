"""An upstream's URL: where its API is, and the options that follow a `#`."""

import re
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Meta, Struct

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.providers import PROVIDERS, EngineKind

ENDPOINT = re.compile(r"/(chat/completions|responses|models)$")
VERSIONED = re.compile(r"/v\d+\w*(/openai)?$|/openai/deployments/[^/]+$")
DEPLOYMENT = re.compile(r"/deployments/([^/]+)$")
QUERY_FIELDS = ("api-version",)


class UpstreamOptions(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    kind: EngineKind | None = None
    key_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+\Z")] | None = None
    base_path: Annotated[str, Meta(pattern=r"^/")] | None = None
    """Where `/chat/completions` is, under the host, when that cannot be told from the URL."""
    models: str | None = None
    """The names that it serves, between commas, in place of its own list."""


class Address(Struct, frozen=True):
    origin: str
    """Scheme, host and port. It may hold a password."""
    host: str
    path: str
    query: str
    """With its `?`, if there is one."""
    options: UpstreamOptions

    @classmethod
    def parse(cls, given: str) -> "Address":
        """No error repeats the URL, which may hold a secret."""
        try:
            parts = urlsplit(given.strip())
            if parts.port == 0:
                raise ValueError
        except ValueError:
            raise _fault("its host or port is not valid") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise _fault("it needs http:// or https://, and a host")
        if any(field not in QUERY_FIELDS for field, _ in parse_qsl(parts.query, keep_blank_values=True)):
            raise _fault("it can have no `?` but `?api-version=`. A key goes in --upstream-key")
        try:
            options = msgspec.convert(
                dict(parse_qsl(parts.fragment, keep_blank_values=True)), UpstreamOptions
            )
        except msgspec.ValidationError:
            kinds = ", ".join(PROVIDERS)
            raise _fault(f"after `#` it takes key-header, base-path, models and kind ({kinds})") from None
        path, query = ENDPOINT.sub("", parts.path.rstrip("/")), parts.query and f"?{parts.query}"
        return cls(f"{parts.scheme}://{parts.netloc}", parts.hostname, path, query, options)

    @property
    def name(self) -> str:
        """Its host and port, and an Azure deployment: the part of the URL that is safe to log."""
        host = self.origin.partition("://")[2].rpartition("@")[2]
        return f"{host}/{self.deployment}" if self.deployment else host

    @property
    def secure(self) -> bool:
        return self.origin.startswith("https:")

    @property
    def deployment(self) -> str | None:
        found = DEPLOYMENT.search(self.path)
        return found[1] if found else None

    @property
    def models(self) -> list[str]:
        """The names that the operator says it serves."""
        named = self.options.models or self.deployment or ""
        return [name.strip() for name in named.split(",") if name.strip()]

    def base_paths(self, usual: str) -> list[str]:
        """Where its API may be, the likeliest first. `usual` is where its kind keeps it."""
        if self.options.base_path is not None:
            return [self.options.base_path.rstrip("/")]
        if self.path.endswith("/v1") or self.deployment:
            return [self.path]
        if usual.startswith(f"{self.path}/"):
            return [usual]
        both = [f"{self.path}/v1", self.path]
        return both[::-1] if VERSIONED.search(self.path) else both


def tidied(given: str) -> str:
    """A URL that has been checked, less the endpoint that may have been pasted with it."""
    address, fragment = Address.parse(given), urlsplit(given.strip()).fragment
    return address.origin + address.path + address.query + (fragment and f"#{fragment}")


def _fault(cause: str) -> InputError:
    return InputError(f"An upstream must be a URL such as http://127.0.0.1:8000: {cause}.", "upstream")
