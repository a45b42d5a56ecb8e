"""Logs: one JSON object a line, or plain text at a terminal. They hold no text of a prompt or an answer."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

from thinkrate.router.run import Run
from thinkrate.services.server.metrics import outcome_of


class LineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().strip()
        if record.name == "asyncio":  # Its later lines quote tasks, with their arguments and results.
            message = message.partition("\n")[0]
        fields: dict[str, Any] = {"logger": record.name} | getattr(record, "fields", {})
        if record.exc_info and record.exc_info[1] is not None:
            fields |= _where(record.exc_info[1])
        if sys.stderr.isatty():
            return "\n  ".join([f"{record.levelname} {message}", *fields.get("traceback", ())])
        return _line(record.created, record.levelname.lower(), message, fields)


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)


def log_request(run: Run, model: str) -> None:
    """Written directly: `logging` would cost more than all the rest of a request's accounting."""
    outcome = outcome_of(run)
    fields = {
        "id": run.id,
        "key": run.query.caller.name,
        "model": model,
        "engine": run.driver.sampler.engine.name,
        "outcome": outcome,
        "status": run.failure().status if outcome == "failed" else 200 if run.chosen else 499,
        "strategy": run.strategy,
        "tier": run.tier,
        "effort": run.plan.effort,
        "policy": run.plan.policy.version,
        "pressure": round(run.pressure, 3),
        "samples": run.ledger.samples,
        "prompt_tokens": run.prompt_tokens,
        "completion_tokens": run.charge.completion,
        "seconds": round(run.seconds, 3),
    }
    sys.stderr.write(_line(run.created + run.seconds, "info", "request", fields) + "\n")


def _line(time: float, level: str, message: str, fields: dict[str, Any]) -> str:
    message = message.encode(errors="replace").decode()
    head = {"time": datetime.fromtimestamp(time, UTC), "level": level, "message": message}
    return msgspec.json.encode(head | fields).decode()


def _where(error: BaseException) -> dict[str, Any]:
    """An exception's kind and place. Its message is left out, because it may quote what it was given."""
    frames = [f"{f.filename}:{f.lineno} in {f.name}" for f in traceback.extract_tb(error.__traceback__)]
    return {"error": type(error).__name__, "traceback": [*frames, type(error).__name__]}
