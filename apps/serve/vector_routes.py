"""Sentence embeddings, in OpenAI's protocol and in that of text-embeddings-inference."""

import base64
from collections.abc import Collection
from typing import Literal

import numpy as np
import pydantic
from fastapi import FastAPI, Response

from apps.serve.service import ApiError, ListOf, Service, TruncatingRequest, as_json, as_list
from core.errors import listing
from modeling.sentence_settings import PROMPT_NAMES

_DIMENSIONS = pydantic.Field(None, ge=1, description="Keeps only the first so many dimensions.")


class EmbedRequest(TruncatingRequest):
    inputs: str | ListOf[str]
    normalize: bool = True
    prompt_name: str | None = pydantic.Field(None, description="One of the model's prompts.")
    dimensions: int | None = _DIMENSIONS


class OpenAIRequest(TruncatingRequest):
    input: str | ListOf[str] = pydantic.Field(description="Texts. Token ids are not read.")
    model: str | None = pydantic.Field(None, description="Any name: the server has one model.")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = _DIMENSIONS


class OpenAIVector(pydantic.BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str
    truncated: bool


class OpenAIResponse(pydantic.BaseModel):
    object: Literal["list"]
    data: list[OpenAIVector]
    model: str
    usage: dict[Literal["prompt_tokens", "total_tokens"], int]


def add_routes(app: FastAPI, service: Service) -> None:
    # Hugging Face's client posts to the address as it is given.
    @app.post("/", include_in_schema=False)
    @app.post("/embed", response_model=list[list[float]])
    def embed(body: EmbedRequest) -> Response:
        """A vector for each text. A list of two texts is not a pair.

        The header X-Truncated lists the texts that were cut, counted from 0.
        """
        vectors, truncated = _embed(service, body)
        indices = ",".join(map(str, np.flatnonzero(truncated)))
        return as_json(vectors.tolist(), headers={"X-Truncated": indices} if indices else None)

    @app.post("/v1/embeddings", response_model=OpenAIResponse)
    def embeddings(body: OpenAIRequest) -> Response:
        """The same for OpenAI's clients. The vectors have length 1."""
        request = EmbedRequest.model_construct(
            inputs=body.input, dimensions=body.dimensions, truncate=body.truncate
        )
        vectors, truncated = _embed(service, request)
        rows = map(as_base64, vectors) if body.encoding_format == "base64" else vectors.tolist()
        data = [
            {"object": "embedding", "index": index, "embedding": row, "truncated": is_cut}
            for index, (row, is_cut) in enumerate(zip(rows, truncated.tolist(), strict=True))
        ]
        encode = service.predictor.encoder()
        num_tokens = sum(len(encode([text], None)) for text in as_list(body.input))
        usage = {"prompt_tokens": num_tokens, "total_tokens": num_tokens}
        return as_json(
            {"object": "list", "data": data, "model": service.model_name, "usage": usage}
        )


def as_base64(vector: np.ndarray) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _embed(service: Service, body: EmbedRequest) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vectors, and whether each text was cut."""
    model, texts = service.model, as_list(body.inputs)
    service.check_count(len(texts))
    size = model.sentence.size(model.spec.config.hidden_size)
    if (body.dimensions or size) > size:
        raise ApiError(422, f"dimensions: the model's vectors have {size}.")
    role = _role(body.prompt_name, model.sentence.prompts) if body.prompt_name else None
    vectors, truncated = service.predictor_for(body).embed(texts, role=role, return_truncated=True)
    vectors = vectors[:, : body.dimensions]
    if body.normalize:
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return vectors, truncated


def _role(prompt_name: str, prompts: Collection[str]) -> str:
    """Returns the role that selects the named prompt. "document" also finds one named "passage"."""
    if prompt_name in prompts:
        return prompt_name
    for role, names in PROMPT_NAMES.items():
        if prompt_name in names and any(name in prompts for name in names):
            return role
    raise ApiError(
        422,
        f"prompt_name: the model has no prompt {prompt_name!r:.60} "
        f"(it has {listing(prompts) or 'none'}). "
        "Leave it out, or start the server with --query_prompt or --document_prompt.",
    )
