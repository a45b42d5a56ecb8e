"""Failures, in the shapes that OpenAI's and Anthropic's clients read."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import EngineError, Json

TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}
ANTHROPIC_TYPES = {
    402: "billing_error",
    408: "timeout_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}
"""Where Anthropic has a finer type than OpenAI."""
OVERFLOWED, TOO_LONG = "context_length_exceeded", "prompt is too long"
"""The code by which OpenAI's clients, and the words by which Anthropic's, know to shorten a conversation."""
EXPECTED = (InputError, EngineError, HTTPException, RequestValidationError, ClientDisconnect)
"""The failures that are no fault of the router's."""


class ErrorResponse(NamedTuple):
    status: int
    message: str
    param: str | None = None
    code: str | None = None
    headers: Mapping[str, str] | None = None

    def response(self, scope: Scope) -> Response:
        return JSONResponse(self._body(scope), self.status, self.headers)

    def event(self, scope: Scope) -> bytes:
        """The last event of a stream."""
        name = b"event: error\n" if _is_anthropic(scope) else b""
        return b"%bdata: %b\n\n" % (name, msgspec.json.encode(self._body(scope)))

    def _body(self, scope: Scope) -> Json:
        body = error_body(self.status, self.message, self.param, self.code)
        return anthropic_error(body, self.status) if _is_anthropic(scope) else body


def error_body(status: int, message: str, param: str | None = None, code: str | None = None) -> Json:
    kind = TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def error_body_of(error: Exception) -> Json:
    """For a stream that has begun, and so can say its status only here."""
    described = describe(error)
    return {"error": error_body(*described[:4])["error"] | {"status": described.status}}


def anthropic_error(body: Json, status: int) -> Json:
    error = body["error"]
    kind = ANTHROPIC_TYPES.get(status) or ("api_error" if error["type"] == "server_error" else error["type"])
    code = {"code": error["code"]} if error["code"] else {}
    message = error["message"]
    if error["code"] == OVERFLOWED and not message.startswith(TOO_LONG):
        message = f"{TOO_LONG}: {message}"
    return {"type": "error", "error": {"type": kind, "message": message} | code}


def describe(error: Exception) -> ErrorResponse:
    match error:
        case InputError():
            return ErrorResponse(400, str(error), error.field)
        case EngineError():
            headers = {"Retry-After": error.retry_after} if error.retry_after else {}
            if error.status == 408:  # The caller's own deadline has passed, and the SDK would try twice more.
                headers["X-Should-Retry"] = "false"
            code = OVERFLOWED if error.overflowed else error.code
            return ErrorResponse(error.status, str(error), error.param, code, headers)
        case HTTPException():
            return ErrorResponse(error.status_code, error.detail, headers=error.headers)
        case RequestValidationError():
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"][1:]))
            return ErrorResponse(400, f"Invalid `{field}`: {first['msg']}.", field)
        case ClientDisconnect():
            return ErrorResponse(400, "The request ended before its body did.")
    return ErrorResponse(500, "The router failed. Its log has the cause.")


def install(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        scope = request.scope
        if isinstance(error, HTTPException) and error.status_code == 404 and "route" not in scope:
            ending = "has no /v1" if _is_anthropic(scope) else "ends in /v1"
            error = HTTPException(404, f"There is no {request.url.path}. A client's base URL {ending}.")
        return describe(error).response(scope)

    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, handle)


def _is_anthropic(scope: Scope) -> bool:
    return scope["path"].startswith("/v1/messages") or b"anthropic-version" in dict(scope["headers"])
