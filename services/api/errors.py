"""Failures, in the shape that OpenAI clients read."""

from collections.abc import Mapping

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import EngineError, Json

TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


def error_body(status: int, message: str, param: str | None = None) -> Json:
    kind = TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": None}}


def error_response(
    status: int, message: str, param: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    return JSONResponse(error_body(status, message, param), status, headers)


def describe(error: Exception) -> tuple[int, str, str | None, Mapping[str, str] | None]:
    """The status, message, field and headers that answer an exception."""
    match error:
        case InputError():
            return 400, str(error), error.field, None
        case EngineError():
            headers = {"Retry-After": error.retry_after} if error.retry_after else {}
            if error.status == 408:  # The caller's own deadline has passed, and the SDK would try twice more.
                headers["X-Should-Retry"] = "false"
            return error.status, str(error), error.param, headers
        case HTTPException():
            return error.status_code, error.detail, None, error.headers
        case RequestValidationError():
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"][1:]))
            return 400, f"Invalid `{field}`: {first['msg']}.", field, None
        case ClientDisconnect():
            return 400, "The request ended before its body did.", None, None
    return 500, "The router failed. Its log has the cause.", None, None


def install(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException) and error.status_code == 404 and "route" not in request.scope:
            error = HTTPException(404, f"There is no {request.url.path}. A client's base URL ends in /v1.")
        return error_response(*describe(error))

    for kind in (InputError, EngineError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)
