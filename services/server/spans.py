"""A finished request and its calls, in the words of OpenTelemetry's GenAI conventions."""

import time
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, get_current_span

from thinkrate.router.engines.client import Json
from thinkrate.router.execution.charges import Charge, Meter
from thinkrate.router.operations.usage import TierUsage
from thinkrate.router.run import Run

PROVIDER_NAMES = {"azure": "azure.ai.openai", "gemini": "gcp.gemini"}
"""The kinds of engine that the conventions know by another name."""


class GenAiSpans:
    """Tokens are on the calls' spans alone, so that a sum over a trace counts each once."""

    def __init__(self, tracer: Tracer, *, text: bool) -> None:
        self._tracer, self._text = tracer, text

    def observe(self, run: Run) -> None:
        if not (span := get_current_span()).is_recording():
            return
        query, bill = run.query, run.bill
        span.update_name(f"chat {query.model}")
        attributes = {
            "gen_ai.request.model": query.model,
            "gen_ai.request.max_tokens": query.max_tokens,
            "gen_ai.request.temperature": query.request.temperature,
            "gen_ai.response.id": run.id,
            "gen_ai.response.finish_reasons": [reply.finish_reason or "error" for reply in run.chosen]
            or None,
            "thinkrate.task": query.fingerprint,
            "thinkrate.tier": run.tier,
            "thinkrate.strategy": run.strategy,
            "thinkrate.reason": run.reason,
            "thinkrate.samples": run.ledger.samples,
            "thinkrate.cost": bill.cost if bill.unit == "money" else None,
        }
        span.set_attributes(_known(attributes | (_messages(run) if self._text else {})))
        if not (run.chosen or run.abandoned):
            _fail(span, run.failure().status)
        sent = [meter for meter in run.driver.sampler.meters.all if meter.sent or meter.reply.error]
        last = {meter.call: meter for meter in sent}
        for meter in sent:
            self._call(run, meter, bill.charges.get(meter.call) if last[meter.call] is meter else None)

    def passed(self, _: str, used: TierUsage) -> None:
        """A completion or an embedding is one call, and has no span but the request's."""
        get_current_span().set_attributes({"gen_ai.request.model": used.tier.model} | _usage(used.charge))

    def _call(self, run: Run, meter: Meter, charge: Charge | None) -> None:
        """A call that was tried again has its whole `charge` on the last try."""
        engine, reply, tiers = meter.engine, meter.reply, run.query.tiers
        sent, ended = meter.times
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": PROVIDER_NAMES.get(engine.provider.kind, engine.provider.kind),
            "gen_ai.request.model": meter.model,
            "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
            "server.address": engine.address.host,
            "server.port": _port(engine.address.origin),
            "thinkrate.tier": tiers[meter.call.spec.tier].name if tiers else None,
            "thinkrate.role": meter.call.spec.role,
            "thinkrate.end": meter.call.state,
            "thinkrate.chosen": meter.call is run.outcome.call and charge is not None,
        }
        span = self._tracer.start_span(
            f"chat {meter.model}",
            kind=SpanKind.CLIENT,
            attributes=_known(attributes) | ({} if charge is None else _usage(charge)),
            start_time=_nanoseconds(sent or ended),
        )
        if reply.error is not None:
            _fail(span, reply.error.status)
        span.end(_nanoseconds(ended))


def _port(origin: str) -> int:
    return urlsplit(origin).port or (443 if origin.startswith("https:") else 80)


def _usage(charge: Charge) -> dict[str, Any]:
    cache = {
        "gen_ai.usage.cache_read.input_tokens": charge.cached or None,
        "gen_ai.usage.cache_creation.input_tokens": charge.written or None,
    }
    return _known(
        cache | {"gen_ai.usage.input_tokens": charge.prompt, "gen_ai.usage.output_tokens": charge.completion}
    )


def _messages(run: Run) -> dict[str, str]:
    """Their text, without images or tool calls."""
    replies = (
        _message("assistant", choice["message"].get("content") or "")
        | {"finish_reason": choice["finish_reason"]}
        for choice in run.choices()
    )
    return {
        "gen_ai.input.messages": _json(_message(role, text) for role, text in run.query.turns),
        "gen_ai.output.messages": _json(replies),
    }


def _message(role: str, text: str) -> Json:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _json(messages: Iterable[Json]) -> str:
    return msgspec.json.encode(list(messages)).decode()


def _fail(span: Span, status: int) -> None:
    """An engine's message may quote the prompt, so only its status is given."""
    span.set_attribute("error.type", str(status))
    span.set_status(StatusCode.ERROR)


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _nanoseconds(monotonic: float | None) -> int:
    """Since the epoch. None stands for now."""
    return time.time_ns() - (0 if monotonic is None else round((time.monotonic() - monotonic) * 1e9))
