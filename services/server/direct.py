"""Calls the endpoints that answer queries, with none of FastAPI's routing between."""

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from thinkrate.services.api import chat, messages, responses
from thinkrate.services.api.errors import EXPECTED, describe

ENDPOINTS = {
    chat.PATH: chat.create_chat_completion,
    responses.PATH: responses.create_response,
    messages.PATH: messages.create_message,
}
"""They take nothing but the request. FastAPI has them too, for the OpenAPI document and for other methods."""


class DirectMiddleware:
    """The innermost ASGI middleware. The layers that it skips would wrap every chunk of a stream."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or (endpoint := ENDPOINTS.get(scope["path"])) is None:
            await self._app(scope, receive, send)
            return
        try:
            response = await endpoint(Request(scope, receive))
            await response(scope, receive, send)
        except EXPECTED as error:
            await describe(error).response(scope)(scope, receive, send)
