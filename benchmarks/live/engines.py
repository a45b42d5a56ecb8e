"""The engines of a benchmark, and a cascade over them."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import urlopen

from tests.support.engines import Vllm, start_vllm
from tests.support.serving import Served, serving, settings_from
from tests.support.wire import in_thread

CASCADE = "main"
PRICES = {"small": 1, "large": 10}
"""Made up."""


@contextmanager
def engines(urls: Sequence[str] | None, models: Sequence[str]) -> Iterator[list[Vllm]]:
    """Those at the URLs. With none, vLLM is started on the CPU for each model."""
    if urls:
        yield [Vllm(url, first_model(url)) for url in urls]
        return
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        logs = (Path(folder, f"{place}.log") for place in range(len(models)))
        yield [stack.enter_context(start_vllm(log, model=m)) for log, m in zip(logs, models, strict=True)]


def first_model(url: str) -> str:
    with urlopen(f"{url}/v1/models") as response:
        return json.load(response)["data"][0]["id"]


def cascade_of(small: str, large: str) -> str:
    """The value of `--cascade`."""
    tiers = [
        {"name": name, "model": model, "prompt-price": price, "completion-price": price}
        for model, (name, price) in zip((small, large), PRICES.items(), strict=True)
    ]
    return json.dumps({CASCADE: tiers})


@contextmanager
def cascade_router(small: Vllm, large: Vllm, *others: Vllm, **options: object) -> Iterator[Served]:
    """It runs in this process, where its runs can be observed."""
    urls = dict.fromkeys(engine.url for engine in (small, large, *others))
    options |= {"upstream": list(urls), "cascade": cascade_of(small.model, large.model)}
    with (
        tempfile.TemporaryDirectory() as state,
        in_thread(serving(settings_from(state=Path(state), mlflow="off", **options), CASCADE)) as served,
    ):
        yield served
