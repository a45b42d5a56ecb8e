"""A sentence encoder in this process, under ONNX Runtime, on one thread of its own."""

import asyncio
import hashlib
import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.student.vectors import Vectors, unit
from thinkrate.router.execution.student.encoder import NoEmbedding

log = logging.getLogger(__name__)

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
"""Apache-2.0. On English it does better than multilingual encoders, and n-grams make up for it elsewhere."""
WEIGHTS, TOKENIZER, POOLING = "onnx/model.onnx", "tokenizer.json", "1_Pooling/config.json"
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
WINDOW_TOKENS, WINDOW_CHARS = 128, 500
CALL_CHARS = 20
"""A call's fixed cost, as the characters that take as long."""
MAX_QUEUED_CHARS = 3000
"""About 40 short messages, or a third of a second."""
MAX_UNKNOWN = 0.2
"""The share of a text that the tokenizer may lack, beyond which its embedding would mislead."""


class LocalEncoder:
    parallel = 1

    def __init__(self, source: str = DEFAULT_ENCODER) -> None:
        """Load a folder, or a model on the hub. `SOURCE:FILE.onnx` names other weights. This blocks."""
        os.environ.update(NO_TELEMETRY)  # The libraries read these as they are imported.
        try:
            import huggingface_hub  # noqa: F401
            import onnxruntime
            from tokenizers import Tokenizer
        except ImportError:
            raise InputError(
                "A student's encoder needs an extra: pip install 'thinkrate[student]'."
            ) from None
        place, weights = (
            source.rsplit(":", 1) if ":" in source and source.endswith(".onnx") else (source, WEIGHTS)
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        try:
            folder = Path(place) if Path(place).is_dir() else _from_hub(place, weights)
            self._pools_first = _pools_first(folder / POOLING)
            self.name = f"{_digest(folder / weights)} {_digest(folder / TOKENIZER)} {self._pools_first}"
            self._session = onnxruntime.InferenceSession(folder / weights, options, ["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
            self._inputs = [given.name for given in self._session.get_inputs()]
            self._unknown = {self._tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
            self._blank = np.zeros_like(self._run(self._windows("A test.")[0]))
        except Exception as error:  # noqa: BLE001 (the libraries' errors have no narrower base)
            raise InputError(
                f"The encoder {source!r} cannot be loaded. It must be a folder, or a model on the hub, "
                f"that has {weights} and {TOKENIZER}. {error}"
            ) from None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="encoder")
        self._queued = 0
        self._failing = False

    async def embed(self, text: str, key: str, *, urgent: bool) -> Vectors:
        """The mean over a text's windows. They queue one at a time, so that a long text holds up no other."""
        if urgent and self._queued >= MAX_QUEUED_CHARS:
            raise NoEmbedding("The encoder is too busy.")
        loop, cost = asyncio.get_running_loop(), CALL_CHARS + min(len(text), WINDOW_CHARS)
        self._queued += cost
        try:
            total = self._blank.copy()
            for window in await loop.run_in_executor(self._thread, self._windows, text):
                total += len(window) * await loop.run_in_executor(self._thread, self._run, window)
        except Exception as error:
            if not self._failing:
                log.exception("The student's encoder failed")
            self._failing = True
            raise NoEmbedding("The encoder failed.") from error
        finally:
            self._queued -= cost
        self._failing = False
        return total

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _windows(self, text: str) -> list[list[int]]:
        """None for a text in a script that it cannot read, whose embedding is then zero."""
        whole = self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False)
        spans = zip(whole.ids, whole.offsets, strict=True)
        unknown = sum(end - start for token, (start, end) in spans if token in self._unknown)
        if not whole.ids or unknown > MAX_UNKNOWN * len(text):
            return []
        whole.truncate(WINDOW_TOKENS - self._tokenizer.num_special_tokens_to_add(False))
        first = self._tokenizer.post_process(whole)
        return [window.ids for window in (first, *first.overflowing)]

    def _run(self, window: list[int]) -> Vectors:
        ids = np.array([window], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {name: given[name] for name in self._inputs})[0][0]
        if states.ndim > 1:
            states = states[0] if self._pools_first else states.mean(axis=0)
        return unit(np.asarray_chkfinite(states))


def _from_hub(model: str, weights: str) -> Path:
    """A copy in the cache comes first: a newer one would have every student start afresh."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = [try_to_load_from_cache(model, file) for file in (TOKENIZER, weights)]
    if isinstance(cached[0], str) and isinstance(cached[1], str):
        return Path(cached[0]).parent
    return Path(snapshot_download(model, allow_patterns=[weights, TOKENIZER, POOLING]))


def _pools_first(path: Path) -> bool:
    """Whether its embedding is the first token's. With no such file, sentence-transformers takes the mean."""
    config: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {}
    return bool(config.get("pooling_mode_cls_token")) or config.get("pooling_mode") == "cls"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
