"""What a request passes before it costs anything: the host, the key, limits and timeouts."""

import asyncio
import contextlib
import re
import secrets
import socket
import time
import traceback
from collections.abc import Collection

import anyio.to_thread
import prometheus_client as prometheus
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from apps.serve.batching import CLIENT_HAS_LEFT
from apps.serve.options import ServeOptions
from apps.serve.service import ApiError
from core.errors import log

_OPEN_PAGES = ("/", "/health", "/openapi.json")
# For a client to send its headers, to send its body, and to read the answer.
CLIENT_TIMEOUT_SECONDS = 30
# For the rest of a refused request's body.
_LINGER_SECONDS = 5
# Names that no other site can point at this machine (DNS rebinding).
_LOCAL_HOST = re.compile(r"(([\w-]+\.)*localhost\.?|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "bertkit_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "bertkit_request_seconds", "From arrival to answer.", ["route"], registry=registry
        )
        self.batch_size = prometheus.Histogram(
            "bertkit_batch_size",
            "Sequences in a call to the model.",
            buckets=[2**power for power in range(10)],
            registry=registry,
        )
        self.waiting = prometheus.Gauge(
            "bertkit_queue_size", "Requests that wait for the model.", registry=registry
        )


class ConnectionWithTimeout(HttpToolsProtocol):
    """Drops a client that sends no request or reads no answer, for which uvicorn has no timeout."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._timer.cancel()
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()

    def _start_timer(self) -> None:
        self._timer = self.loop.call_later(CLIENT_TIMEOUT_SECONDS, self._on_timeout)

    def _on_timeout(self) -> None:
        is_answering = self.cycle is not None and not self.cycle.response_complete
        if is_answering and not self.transport.get_write_buffer_size():
            self._start_timer()
            return
        # Closing the transport would wait for the client to read what is buffered.
        with contextlib.suppress(OSError), self.transport.get_extra_info("socket").dup() as copy:
            copy.shutdown(socket.SHUT_RDWR)


class AuthAndLimitsMiddleware:
    def __init__(
        self, app: ASGIApp, options: ServeOptions, metrics: Metrics, routes: Collection[str]
    ) -> None:
        self._app, self._options, self._metrics, self._routes = app, options, metrics, routes
        self._key = options.key.encode()
        self._num_open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, path = time.perf_counter(), scope["path"]
        # Any other path is the client's text, and would make unbounded metric labels.
        route = path if path in self._routes else "other"

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
            await send(message)

        request = Request(scope, receive)
        try:
            with contextlib.suppress(ClientDisconnect):
                await self._admit(request, counting)
        except ApiError as error:
            await _discard_body(request)
            await error.response(path)(scope, receive, counting)
        except Exception as error:
            # Without its message, which may quote a text.
            places = "".join(traceback.format_tb(error.__traceback__))
            log.error("%s in %s:\n%s", type(error).__name__, route, places)
            failure = ApiError(500, "the server failed. Its log says where.")
            await failure.response(path)(scope, receive, counting)

    async def _admit(self, request: Request, send: Send) -> None:
        scope, receive, headers = request.scope, request.receive, request.headers
        is_post = request.method == "POST"
        if self._options.is_local_only:
            self._check_host(headers.get("host", "localhost"))
        if self._key and (is_post or scope["path"] not in _OPEN_PAGES):
            self._check_key(headers)
        if not is_post:
            await self._app(scope, receive, send)
            return
        if self._num_open >= self._options.max_requests:
            raise ApiError(
                429,
                f"{self._num_open} requests are waiting already. "
                "Try again, send fewer at a time, or raise --max_requests.",
            )
        self._num_open += 1
        try:
            await self._run_route(scope, await self._body(request), receive, send)
        finally:
            self._num_open -= 1

    async def _run_route(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        async def replay_body() -> Message:
            return {"type": "http.request", "body": body}

        # Every open request has a thread, so that none waits for a large one to finish.
        anyio.to_thread.current_default_thread_limiter().total_tokens = self._options.max_requests
        # After the body, the only message that can come is the client's disconnect.
        disconnect = asyncio.ensure_future(receive())
        CLIENT_HAS_LEFT.set(disconnect.done)
        try:
            await self._app(scope, replay_body, send)
        finally:
            disconnect.cancel()

    def _check_host(self, host: str) -> None:
        if not _LOCAL_HOST.fullmatch(host) and host.partition(":")[0] != self._options.host:
            raise ApiError(
                403,
                "without an API key, this server answers only to localhost and 127.0.0.1. "
                "Behind a proxy, start it with --api_key or --allow_unauthenticated.",
            )

    def _check_key(self, headers: Headers) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode("latin-1"), self._key)
        if scheme.lower() != "bearer" or not is_right:
            raise ApiError(401, "send the API key, in the header Authorization: Bearer KEY.")

    async def _body(self, request: Request) -> bytes:
        limit, body = self._options.max_body_bytes, bytearray()
        too_large = ApiError(
            413,
            f"the body has more than {limit:,} bytes. "
            "Send fewer or shorter texts, or raise --max_body_bytes.",
        )
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        # Other sites' pages can send the other types from a browser without asking.
        if "json" not in request.headers.get("content-type", "").partition(";")[0].lower():
            raise ApiError(415, "send JSON, with the header Content-Type: application/json.")
        try:
            async with asyncio.timeout(CLIENT_TIMEOUT_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise too_large
        except TimeoutError as error:
            raise ApiError(408, f"the body took more than {CLIENT_TIMEOUT_SECONDS} s.") from error
        return bytes(body)


async def _discard_body(request: Request) -> None:
    """Lets a refused client finish sending. It would see a broken pipe, and not the answer."""
    # A RuntimeError says that the body has been read.
    with contextlib.suppress(RuntimeError, TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_LINGER_SECONDS):
            async for _ in request.stream():
                pass
