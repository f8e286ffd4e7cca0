"""What every request passes before it costs anything: the key, the limits and the counters."""

import asyncio
import contextlib
import secrets
import time
import traceback
from collections.abc import Collection

import prometheus_client as prometheus
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from apps.serve.errors import ApiError
from apps.serve.options import ServeOptions
from core.errors import log

_OPEN_PAGES = ("/", "/health", "/openapi.json")
# Or a client that never finishes would keep its place.
_SECONDS_FOR_A_BODY = 30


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
            "Inputs in a call to the model.",
            buckets=[2**power for power in range(10)],
            registry=registry,
        )
        self.waiting = prometheus.Gauge(
            "bertkit_queue_size", "Requests that wait for the model.", registry=registry
        )


class AuthAndLimitsMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        options: ServeOptions,
        key: str | None,
        metrics: Metrics,
        routes: Collection[str],
    ) -> None:
        self._app, self._options, self._metrics, self._routes = app, options, metrics, routes
        self._key = key and key.encode()
        self._num_open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, path = time.perf_counter(), scope["path"]
        # A path is the client's text, and would make labels without end.
        route = path if path in self._routes else "other"

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
            await send(message)

        try:
            with contextlib.suppress(ClientDisconnect):
                await self._admit(scope, receive, counting)
        except ApiError as refusal:
            await refusal.response(path)(scope, receive, counting)
        except Exception as error:
            # Without its message, which may quote a text.
            places = "".join(traceback.format_tb(error.__traceback__))
            log.error("%s in %s:\n%s", type(error).__name__, route, places)
            failure = ApiError(500, "the server failed. Its log says where.")
            await failure.response(path)(scope, receive, counting)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_post = scope["method"] == "POST"
        if is_post or scope["path"] not in _OPEN_PAGES:
            self._check_key(Headers(scope=scope))
        if not is_post:
            await self._app(scope, receive, send)
            return
        if self._num_open >= self._options.max_requests:
            raise ApiError(429, f"{self._num_open} requests are waiting already. Try again.")
        self._num_open += 1
        try:
            bodies = [{"type": "http.request", "body": await self._body(Request(scope, receive))}]

            async def replay() -> Message:
                return bodies.pop() if bodies else await receive()

            await self._app(scope, replay, send)
        finally:
            self._num_open -= 1

    def _check_key(self, headers: Headers) -> None:
        if not self._key:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode("latin-1"), self._key)
        if scheme.lower() != "bearer" or not is_right:
            raise ApiError(401, "send the API key, in the header Authorization: Bearer KEY.")

    async def _body(self, request: Request) -> bytes:
        limit, body = self._options.max_body_bytes, bytearray()
        too_large = ApiError(413, f"the body has more than {limit:,} bytes.")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        # Other sites' pages can send the other types from a browser without asking.
        if "json" not in request.headers.get("content-type", "").partition(";")[0].lower():
            raise ApiError(415, "send JSON, with the header Content-Type: application/json.")
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise too_large
        except TimeoutError as error:
            raise ApiError(408, f"the body took more than {_SECONDS_FOR_A_BODY} s.") from error
        return bytes(body)
