"""The web app: the routes that suit a model, and those that every server has."""

import base64
import hashlib
import importlib.resources
import os
import re
import time
from typing import Any

import prometheus_client
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.routing import Route

from apps.serve import label_routes, rerank_routes, task_routes, vector_routes
from apps.serve.batching import BatchingBackend
from apps.serve.middleware import AuthAndLimitsMiddleware, ConnectionWithTimeout, Metrics
from apps.serve.options import ServeOptions
from apps.serve.service import ApiError, Service
from core.errors import InputError, listing
from inference.backend import Backend
from tasks.classification.labels import stored_label_set
from tasks.loading import predictor_for

_VERSION = "1.0.0"
_ROUTES_BY_HEAD = {
    "classification": label_routes.add_predict,
    "tagging": task_routes.add_entities,
    "question_answering": task_routes.add_answers,
    "multiple_choice": task_routes.add_choices,
    "pretraining": task_routes.add_masks,
}


def create_server(backend: Backend, options: ServeOptions) -> uvicorn.Server:
    config = uvicorn.Config(
        _create_app(backend, options),
        http=ConnectionWithTimeout,
        ws="none",
        lifespan="off",
        log_level="error",
        # Its lines would hold the URL, where a client may put a text.
        access_log=False,
    )
    return uvicorn.Server(config)


def _create_app(backend: Backend, options: ServeOptions) -> FastAPI:
    # FastAPI's own pages of documentation load scripts from elsewhere.
    app = FastAPI(title="bertkit", version=_VERSION, docs_url=None, redoc_url=None)
    model = backend.model.with_prompts(options.query_prompt, options.document_prompt)
    metrics = Metrics()
    batching = BatchingBackend(backend, options.max_batch_tokens, metrics.batch_size.observe)
    metrics.waiting.set_function(lambda: len(batching.queue))
    service = Service(predictor_for(model, batching), model, options)

    if add_own := _ROUTES_BY_HEAD.get(str(model.head.name)):
        add_own(app, service)
    if not (model.head.script and model.head.has_weights):
        vector_routes.add_routes(app, service)
        rerank_routes.add_routes(app, service)
    elif label_routes.is_cross_encoder(model):
        rerank_routes.add_routes(app, service)
    routes = list(app.openapi()["paths"])
    app.openapi_schema = None
    _add_general_routes(app, _description(service) | {"routes": routes}, metrics)
    _add_error_handlers(app, service, routes)
    known = {route.path for route in app.routes if isinstance(route, Route)}
    app.add_middleware(AuthAndLimitsMiddleware, options, metrics, known)
    return app


def _description(service: Service) -> dict[str, Any]:
    """Returns the fields of /info, under the names of text-embeddings-inference."""
    model, options = service.model, service.options
    labels = model.metadata.labels or ()
    embedding = {"pooling": model.sentence.pooling[0], "similarity": model.sentence.similarity}
    kind: dict[str, Any] = {"embedding": embedding}
    length = model.sentence_length
    if model.head.script and model.head.has_weights:
        kind_name = "reranker" if label_routes.is_reranker(model) else "classifier"
        numbers = {label: number for number, label in enumerate(labels)}
        names = {"id2label": dict(enumerate(labels)), "label2id": numbers}
        kind, length = {kind_name: names}, model.max_seq_length
    description = {
        "model_id": service.model_name,
        "served_model_name": service.model_name,
        "model_dtype": "int8" if model.stored.is_quantized else "float32",
        "model_type": kind,
        "max_input_length": length,
        "max_batch_tokens": options.max_batch_tokens,
        "max_client_batch_size": options.max_texts,
        "max_concurrent_requests": options.max_requests,
        "auto_truncate": True,
        "tokenization_workers": 1,
        "version": _VERSION,
        "reads_pairs": model.reads_pairs,
    }
    if model.head.name == "classification":
        description["problem_type"] = stored_label_set(model.metadata).problem_type
    elif model.head.name == "question_answering":
        description["always_answers"] = not model.settings.get("version_2_with_negative")
    return description


def _add_general_routes(app: FastAPI, description: dict[str, Any], metrics: Metrics) -> None:
    page = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    headers = {
        "Content-Security-Policy": _content_security_policy(page),
        "X-Content-Type-Options": "nosniff",
    }
    started = int(time.time())

    @app.get("/", include_in_schema=False)
    async def try_it() -> Response:
        return HTMLResponse(page, headers=headers)

    @app.get("/info")
    async def info() -> dict[str, Any]:
        """The model, its routes and the limits."""
        return description

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        """The one model, as OpenAI's clients list it."""
        name = description["model_id"]
        model = {"id": name, "object": "model", "created": started, "owned_by": "bertkit"}
        return {"object": "list", "data": [model]}

    @app.api_route("/health", methods=["HEAD"], include_in_schema=False)
    @app.get("/health", response_class=Response)
    async def health() -> Response:
        """The server listens only once its model is ready."""
        return Response()

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """In Prometheus's text format."""
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


def _content_security_policy(page: str) -> str:
    """Lets the browser run the page's own script and style, and nothing else."""
    sources = [
        f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
        for tag, code in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL)
    ]
    return "; ".join(["default-src 'none'", "connect-src 'self'", "img-src data:", *sources])


def _add_error_handlers(app: FastAPI, service: Service, routes: list[str]) -> None:
    async def refuse(request: Request, error: Exception) -> Response:
        status, message = getattr(error, "status_code", 422), str(error)
        if isinstance(error, RequestValidationError):
            faults = (f"{_field_path(each['loc'])}: {each['msg']}" for each in error.errors())
            message = listing(dict.fromkeys(faults), 3)
        elif status in (404, 405):
            message = f"this model answers POST requests to {listing(routes)}."
        elif isinstance(error, HTTPException):
            status, message = 422, "the body is not JSON in UTF-8."
        elif os.path.isabs(path := service.model.stored.name):
            message = message.replace(path, service.model_name)
        return ApiError(status, message).response(request.scope["path"])

    for kind in (InputError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, refuse)


def _field_path(location: tuple[str | int, ...]) -> str:
    """Names a faulty field, without the union members that pydantic puts in its location."""
    fields = [str(part) for part in location if re.fullmatch(r"(?!str$)[a-z_\d]+", str(part))]
    return ".".join(fields[1:] if location[1:] and isinstance(location[1], str) else fields[:1])
