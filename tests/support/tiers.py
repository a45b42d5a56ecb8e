"""An engine that lists several models, and a cascade over them."""

import json

import pytest
from aiohttp import web

PRICES = {"small": (0.1, 0.4), "medium": (0.2, 0.8), "large": (2.5, 10)}
TIERS = [{"model": name, "prompt-price": p, "completion-price": c} for name, (p, c) in PRICES.items()]


def list_models(wire, windows):
    async def listing(_):
        rows = [{"id": name, "owned_by": "vllm", "max_model_len": size} for name, size in windows.items()]
        return web.json_response({"object": "list", "data": rows})

    wire.routes["/v1/models"] = listing


@pytest.fixture
def serve_cascade(wire, serve):
    list_models(wire, dict.fromkeys(PRICES))

    def start(tiers=TIERS, **options):
        return serve(wire.url, model="main", cascade=json.dumps({"main": tiers}), **options)

    return start
