"""W3C trace context: what a request's calls tell upstreams of its trace."""

import re
from collections.abc import Mapping

from starlette.types import Scope

OWN_SPAN = "trace_headers"
"""Where tracing is on, the key of the scope that holds the headers of the router's own span."""
TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


def trace_headers(scope: Scope) -> Mapping[str, str] | None:
    """A router that makes no spans passes the client's `traceparent` on as it came."""
    own: Mapping[str, str] | None = scope.get(OWN_SPAN)
    if own is not None:
        return own
    for name, value in scope["headers"]:
        if name == b"traceparent" and TRACEPARENT.fullmatch(value):
            return {"traceparent": value.decode()}
    return None
