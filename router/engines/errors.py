"""How a call to an engine fails, and what our own caller is then told."""

import re
from typing import Any

KEPT = {400: 400, 402: 402, 404: 404, 413: 413, 422: 400, 429: 429, 503: 503, 504: 504, 529: 503}
"""The status for our caller, by the engine's. Any other becomes 502."""
REFUSALS = (400, 403, 404, 408, 413)
LONGEST_MESSAGE = 2000
STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "billing_error": 402,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}
"""An error in one of Anthropic's streams has only a type."""
OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|maximum (model|input|prompt) length|max_model_len"
    r"|(prompt|input) (is )?too long|exceeds the maximum number of tokens",
    re.IGNORECASE,
)


class EngineError(Exception):
    """A call failed. `status` is what our own caller should be told, and `code` the provider's own word."""

    def __init__(
        self,
        message: str,
        status: int = 502,
        param: str | None = None,
        retry_after: str | None = None,
        code: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.retry_after, self.code = status, param, retry_after, code

    @property
    def refused(self) -> bool:
        """Whether the request is at fault, so that sending it again is useless."""
        return self.status in REFUSALS

    @property
    def overflowed(self) -> bool:
        """Whether the prompt does not fit the model's window, which every engine words in its own way."""
        return self.status in (400, 413) and OVERFLOW.search(f"{self.code} {self}") is not None


class Unreachable(EngineError):
    """Nothing was sent."""

    def __init__(self, message: str = "The engine cannot be reached.") -> None:
        super().__init__(message, 503)


class Rejected(EngineError):
    """The engine answered with an error status, and so generated nothing."""


class KeyRefused(Rejected):
    """The router's key is at fault. With the engine's 401, our caller would blame its own."""


def timed_out() -> EngineError:
    return EngineError("The engine did not answer in time.", 504)


def reported(
    body: Any, status: int, key: str | None, retry_after: str | None = None, moderates: bool = False
) -> EngineError:
    """The error in a response's body. Under status 200 its own code stands for the status."""
    error = _error_in(body)
    message = str(error.get("message") or error.get("detail") or "no reason was given")
    if key:
        message = message.replace(key, "[key]")
    message, number = message[:LONGEST_MESSAGE], str(error.get("code"))
    kind = EngineError if status == 200 else Rejected
    if status == 200 and len(number) == 3 and number.isdecimal():
        status = int(number)
    elif status == 200 and isinstance(body, dict) and body.get("type") == "error":
        status = STATUS_OF_TYPE.get(str(error.get("type")), status)
    elif status == 403 and "logprobs" in message:  # As OpenAI refuses them for a model that reasons.
        status = 400
    if status == 401 or (status == 403 and not moderates):
        return KeyRefused(f"The engine refused the router's key ({status}). Check the upstream key.")
    ours = 403 if status == 403 else KEPT.get(status, 502)
    if ours == 502:
        message = f"The engine {'failed' if kind is EngineError else f'answered {status}'}: {message}"
    code, param = (_word(error.get(field)) for field in ("code", "param"))
    return kind(message, ours, param, retry_after, code or _word(error.get("status")))


def _error_in(body: Any) -> dict[str, Any]:
    """Gemini wraps an error in an array, and SGLang in nothing."""
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    return error if isinstance(error, dict) else {"message": error}


def _word(value: Any) -> str | None:
    return value[:200] if isinstance(value, str) else None
