"""`transformers serve`, adjusted so that each request is sampled as it asks.

With continuous batching, the stock server applies its first request's sampling settings to all later ones,
decodes greedily, and ignores `stop` and `max_completion_tokens`. The adjustments reach into its handlers, so
the `local` extra admits one minor release of transformers.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from transformers.cli.serve import Serve
from transformers.cli.serving import chat_completion, completion
from transformers.cli.serving.model_manager import ModelManager
from transformers.cli.serving.utils import BaseHandler, CBGenerateManager

GREEDY_TEMPERATURE = 1e-5
# For when neither the request nor the model names one. At 1, the small models that run here ramble.
USUAL_TEMPERATURE = 0.6
UNSUPPORTED = ("echo", "frequency_penalty", "logit_bias", "logprobs", "presence_penalty", "response_format")


class StopStrings:
    """Stands before a stream's queue and ends the stream at the first stop string."""

    def __init__(self, stops: list[str], queue: asyncio.Queue[object], cancel: Callable[[], None]) -> None:
        self.stops, self.queue, self.cancel = stops, queue, cancel
        self.held = ""

    def put_nowait(self, item: object) -> None:
        if type(item) is not str:
            self._release(len(self.held))
            self.queue.put_nowait(item)
            return
        self.held += item
        if found := [at for stop in self.stops if (at := self.held.find(stop)) >= 0]:
            self._release(min(found))
            self.queue.put_nowait(None)
            self.cancel()
        else:
            self._release(len(self.held) - max(map(len, self.stops)) + 1)

    def _release(self, length: int) -> None:
        if length > 0:
            self.queue.put_nowait(self.held[:length])
            self.held = self.held[length:]


class Generator:
    """Gives one request its own sampling settings within the shared batch."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def generate_streaming(self, model: Any, processor: Any, inputs: Any, config: Any, **options: Any) -> Any:
        batch = self.manager._cb
        add_request = partial(batch.add_request, **config.sampling)
        with patch.object(batch, "add_request", add_request):
            queue, streamer = self.manager.generate_streaming(model, processor, inputs, config, **options)
        if config.stops:
            streamer._queue = StopStrings(config.stops, queue, streamer.cancel)
        return queue, streamer

    async def generate_non_streaming(
        self, model: Any, processor: Any, inputs: Any, config: Any, **options: Any
    ) -> tuple[str, int, list[int]]:
        queue, streamer = self.generate_streaming(model, processor, inputs, config, **options)
        text = ""
        with patch.object(streamer, "put", wraps=streamer.put) as put:
            while (item := await queue.get()) is not None:
                if not isinstance(item, str):
                    raise RuntimeError(item.msg)
                text += item
        return text, len(inputs["input_ids"]), put.call_args.args[0].generated_tokens


class Handler(BaseHandler):  # type: ignore[misc]
    """Goes before a stock handler. Chats and completions share one batch, so both need it."""

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        self.generation_state._cb_config.per_request_processors = True

    async def handle_request(self, body: dict[str, Any], request_id: str) -> Any:
        refused = [name for name in UNSUPPORTED if body.get(name) and body[name] != {"type": "text"}]
        if (body.get("n") or 1) > 1:
            refused.append("n")
        if refused:
            message = f"{refused[0]} needs vLLM; this model runs on transformers serve"
            error = {"message": message, "type": "invalid_request_error", "param": refused[0], "code": None}
            return chat_completion.JSONResponse({"error": error}, status_code=400)
        known = {name: body[name] for name in body.keys() & self._valid_params_class.__mutable_keys__}
        known["max_tokens"] = body.get("max_completion_tokens") or body.get("max_tokens")
        return await super().handle_request(known, request_id)

    def _build_generation_config(self, body: dict[str, Any], defaults: Any, use_cb: bool = False) -> Any:
        config = super()._build_generation_config(body, defaults, use_cb)
        config.do_sample = True
        config.temperature = max(
            USUAL_TEMPERATURE if config.temperature is None else config.temperature, GREEDY_TEMPERATURE
        )
        if use_cb:
            stops = body.get("stop") or []
            config.stops = [stops] if isinstance(stops, str) else stops
            config.sampling = {"temperature": float(config.temperature), "top_p": float(config.top_p or 1)}
            # The batch is built from the first request, and gets no processor for a setting that is 1.
            config.temperature = config.top_p = 0.99
        return config

    def _streaming(self, *arguments: Any, **named: Any) -> Any:
        return _per_request(super()._streaming, arguments, named)

    async def _non_streaming(self, *arguments: Any, **named: Any) -> Any:
        return await _per_request(super()._non_streaming, arguments, named)


def _per_request(method: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """A model that cannot be batched runs one request at a time, each with its own settings already."""

    def own(value: Any) -> Any:
        return Generator(value) if isinstance(value, CBGenerateManager) else value

    return method(*map(own, arguments), **{name: own(value) for name, value in named.items()})


def _adjusted(module: Any, name: str) -> Any:
    return patch.object(module, name, type(name, (Handler, getattr(module, name)), {}))


def serve(model: str, port: int, *, on_cpu: bool) -> None:
    accelerated = not on_cpu and torch.accelerator.is_available()
    listed = [{"id": model, "object": "model", "created": 0, "owned_by": "transformers"}]
    with (
        _adjusted(chat_completion, "ChatCompletionHandler"),
        _adjusted(completion, "CompletionHandler"),
        patch.object(ModelManager, "get_gen_models", return_value=listed),
    ):
        Serve(
            model,
            host="127.0.0.1",
            port=port,
            device="cpu" if on_cpu else "auto",
            # Most CPUs have no half-precision arithmetic, and emulate it several times slower.
            dtype="auto" if accelerated else "float32",
            continuous_batching=True,
            # Prompts share their opening in whole blocks. Only a GPU's attention needs large ones.
            cb_block_size=256 if accelerated else 8,
            # Left unset, the cache takes most of the device's memory: right for a GPU only.
            cb_num_blocks=None if accelerated else 2048,
            cb_max_batch_tokens=None if accelerated else 512,
        )
