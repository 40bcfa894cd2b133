"""The uvicorn server: its listening socket, connection timeouts and shutdown."""

import asyncio
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Any, ClassVar, override

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from anytell.apps.server.settings import MB, Settings
from anytell.errors import AnytellError

HEADER_TIMEOUT_SECONDS = 10
MAX_HEADER_BYTES = MB
UNREAD_RESPONSE_TIMEOUT_SECONDS = 60
GRACEFUL_SHUTDOWN_SECONDS = 20  # in-flight requests are cancelled after this time
FORCED_EXIT_SECONDS = 25  # a model call or a download cannot be cancelled, so the process exits without it
MAX_CONNECTIONS = 4096
# A model call reacquires the GIL after each decoder step, and waits this long if a document is being parsed.
GIL_SWITCH_INTERVAL_SECONDS = 0.0005
# These loggers quote file names or excerpts of their input.
_INPUT_LOGGERS = ("python_multipart", "anytell.inputs", "anytell.runtime.caption_styles", "pdfminer", "pypdf")


@cache
def get_connection_limit() -> int:
    """Return the connection count above which idle connections are closed: half of the file descriptor limit."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(descriptor_limit // 2, MAX_CONNECTIONS) if descriptor_limit > 0 else MAX_CONNECTIONS


class TimeoutProtocol(HttpToolsProtocol):
    """Closes a connection that sends no complete request header. uvicorn has a timeout only between two requests."""

    _idle_timers: ClassVar[dict[TimeoutProtocol, asyncio.TimerHandle]] = {}  # the longest idle connection is first
    _header_bytes = 0

    def _mark_idle(self) -> None:
        self._mark_active()
        self._header_bytes = 0
        self._idle_timers[self] = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_connection)

    def _mark_active(self) -> None:
        if timer := self._idle_timers.pop(self, None):
            timer.cancel()

    def _close_connection(self) -> None:
        self._mark_active()
        self.transport.close()

    @override
    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > get_connection_limit() and self._idle_timers:
            next(iter(self._idle_timers))._close_connection()
        self._mark_idle()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._mark_active()
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self in self._idle_timers:
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES:
                self._close_connection()

    @override
    def on_headers_complete(self) -> None:
        self._mark_active()
        super().on_headers_complete()

    @override
    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._mark_idle()
        super().on_response_complete()


class Server(uvicorn.Server):
    @override
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Start a graceful shutdown that ends within `FORCED_EXIT_SECONDS`, or at once on a second signal."""
        if self.should_exit:
            os._exit(0)
        self.should_exit = True
        watchdog = threading.Timer(FORCED_EXIT_SECONDS, os._exit, [0])
        watchdog.daemon = True
        watchdog.start()


def create_listener(settings: Settings) -> socket.socket:
    """Return a listening TCP socket bound to `settings.host` and `settings.port`."""
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise AnytellError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does not set it on a caller's socket
    if sys.platform == "linux":
        with suppress(OSError):  # not implemented by every sandbox kernel
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * UNREAD_RESPONSE_TIMEOUT_SECONDS)
    return listener


def create_server(app: ASGIApp) -> Server:
    """Create the uvicorn server. The access log is disabled because a URL can contain text, API keys or file names."""
    config = uvicorn.Config(
        app,
        http=TimeoutProtocol,
        access_log=False,
        log_level="warning",
        server_header=False,
        ws="none",
        lifespan="off",
        timeout_graceful_shutdown=GRACEFUL_SHUTDOWN_SECONDS,
    )
    return Server(config)


def run_server(server: Server, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Call `on_ready`, serve until SIGTERM or SIGINT, then complete the in-flight requests and return."""
    for name in _INPUT_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    for signal_number in (signal.SIGTERM, signal.SIGINT):  # uvicorn's own handlers apply only while it runs
        signal.signal(signal_number, server.handle_exit)
    on_ready()
    server.run([listener])
