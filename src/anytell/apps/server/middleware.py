"""ASGI middleware: Host and Origin validation, security headers, metrics, and conversion of exceptions to responses."""

import asyncio
import contextlib
import logging
import re
import socket
import time
import traceback

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from anytell.apps.server.metrics import Metrics
from anytell.apps.server.settings import Settings, parse_ip_address
from anytell.errors import InputError, LimitError, ModelError, UsageError

logger = logging.getLogger(__name__)

DRAIN_TIMEOUT_SECONDS = 5
MAX_LOGGED_HOSTS = 20
CLIENT_CLOSED_REQUEST = 499  # nginx's status for a cancelled request; only the metrics show it
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_CSP = b"default-src 'self'; img-src 'self' blob: data:; media-src blob:; base-uri 'none'; frame-ancestors 'none'"
_SWAGGER_UI_CSP = _CSP + b"; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"


def build_error_response(error: Exception) -> JSONResponse:
    """Return the JSON response for `error`.

    An unexpected exception is logged without its message, which may contain the client's text.
    """
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case ClientDisconnect():
            return JSONResponse({"error": "The client has disconnected"}, CLIENT_CLOSED_REQUEST)
        case InputError() | UsageError():
            message = str(error).replace("with --from", "as the source language")
            return JSONResponse({"error": message}, 413 if isinstance(error, LimitError) else 400)
        case ModelError():
            logger.error("%s", error)
            return JSONResponse({"error": "The model is unavailable for this task; see the server log"}, 503)
    stack_trace = "".join(traceback.format_tb(error.__traceback__))
    logger.error("unhandled %s while processing a request\n%s", type(error).__name__, stack_trace)
    return JSONResponse({"error": "Internal server error"}, 500)


class SecurityMiddleware:
    """Rejects cross-site requests. CORS is insufficient: a form POST has no preflight, so it would be executed."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics
        self.logged_hosts: set[str] = set()
        self.allowed_origins = set(settings.allowed_origins)
        self.allowed_hosts = {name.lower() for name in ("localhost", settings.host, *settings.hosts)}
        if not settings.is_local:
            self.allowed_hosts.add(socket.gethostname().lower())
        # API keys already prevent DNS rebinding, since the attacker's page has no key.
        self.allows_any_host = bool(settings.api_keys) and not settings.is_local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        channel, start_time = _MessageChannel(scope, receive, send), time.perf_counter()
        try:
            headers = Headers(scope=scope)
            self.check_host(headers.get("host", "").lower())
            self.check_origin(headers)
            await self.app(scope, channel.receive_message, channel.send_message)
        except Exception as error:
            await build_error_response(error)(scope, channel.receive_message, channel.send_message)
        except asyncio.CancelledError:  # the graceful shutdown has timed out; uvicorn would log a traceback
            if channel.status == CLIENT_CLOSED_REQUEST:
                await JSONResponse({"error": "The server is shutting down"}, 503)(scope, receive, send)
        self.metrics.record_request(scope, channel.status, start_time)

    def check_host(self, host: str) -> None:
        """Reject unknown host names, to prevent DNS rebinding. IP addresses cannot be rebound and are accepted."""
        if not (match := _HOST_HEADER.fullmatch(host)):
            raise HTTPException(400, "Invalid request: malformed Host header; expected NAME or NAME:PORT")
        name = match[1] or match[2]
        if not (self.allows_any_host or name in self.allowed_hosts or parse_ip_address(name)):
            message = f"Host {name[:253]} is not allowed; start the server with --allow-host {name[:253]}"
            if name not in self.logged_hosts and len(self.logged_hosts) < MAX_LOGGED_HOSTS:
                self.logged_hosts.add(name)
                logger.warning("%s", message)  # some clients, such as Mastodon, do not show the response
            raise HTTPException(403, message)

    def check_origin(self, headers: Headers) -> None:
        """Reject cross-origin requests, except navigations and requests from `allowed_origins`."""
        origin = headers.get("origin", "").lower()
        if origin:
            is_allowed = origin.partition("://")[2] == headers["host"].lower() or origin in self.allowed_origins
        else:  # a non-browser client, a navigation, or another site's <img> or <script>
            is_cross_origin = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            is_allowed = not is_cross_origin or headers.get("sec-fetch-mode") == "navigate"
        if not (is_allowed or "*" in self.allowed_origins):
            raise HTTPException(403, "Cross-origin request is not allowed; start the server with --allow-origin ORIGIN")


class _MessageChannel:
    """Wraps ASGI `receive` and `send` to add security headers and to drain the request body after an early response."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.status = CLIENT_CLOSED_REQUEST
        self.has_unread_body = scope["method"] == "POST"
        self.security_headers = [
            (b"content-security-policy", _SWAGGER_UI_CSP if scope["path"] == "/docs" else _CSP),
            (b"x-content-type-options", b"nosniff"),
            (b"cache-control", b"no-store"),
        ]

    async def receive_message(self) -> Message:
        message = await self._receive()
        self.has_unread_body = message.get("more_body", False)
        return message

    async def send_message(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self.security_headers]
        elif self.has_unread_body and not message.get("more_body"):
            # Closing a socket with unread data sends a TCP reset, which the client would get instead of the response.
            await self._send({**message, "more_body": True})
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
                    while self.has_unread_body:
                        await self.receive_message()
            message = {"type": "http.response.body"}
        await self._send(message)
