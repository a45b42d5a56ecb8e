"""Request bodies in the OpenAPI document. msgspec checks them, so FastAPI has to be told their shapes."""

from typing import Any

import msgspec

from thinkrate.router.engines.client import Json


def json_body(kind: type) -> Json:
    """A route's `openapi_extra`."""
    (reference,), parts = msgspec.json.schema_components([kind], ref_template="{name}")

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        return inline(parts[node["$ref"]]) if "$ref" in node else {k: inline(v) for k, v in node.items()}

    return {"requestBody": {"required": True, "content": {"application/json": {"schema": inline(reference)}}}}
