"""Sentence vectors, in OpenAI's protocol and in that of text-embeddings-inference."""

import base64
import dataclasses
from typing import Any, Literal

import numpy as np
import pydantic
from fastapi import FastAPI, Response

from apps.serve.batching import Inputs
from apps.serve.errors import ApiError
from apps.serve.service import Service, Truncating, as_json, one_or_more
from inference.predictor import Predictor
from modeling.sentence_settings import PROMPT_NAMES

_DIMENSIONS = pydantic.Field(None, ge=1, description="Keeps only so many of the first numbers.")


class EmbedRequest(Truncating):
    inputs: str | list[str]
    normalize: bool = True
    prompt_name: str | None = pydantic.Field(None, description="query, or document.")
    dimensions: int | None = _DIMENSIONS


class OpenAIRequest(pydantic.BaseModel):
    input: str | list[str] = pydantic.Field(description="Texts. Token ids are not read.")
    model: str | None = pydantic.Field(None, description="Any name: the server has one model.")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = _DIMENSIONS


class OpenAIVector(pydantic.BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class OpenAIResponse(pydantic.BaseModel):
    object: Literal["list"]
    data: list[OpenAIVector]
    model: str
    usage: dict[Literal["prompt_tokens", "total_tokens"], int]


@dataclasses.dataclass(frozen=True)
class Embed:
    predictor: Predictor
    role: str | None

    def __call__(self, inputs: Inputs) -> Any:
        return self.predictor.embed(inputs, role=self.role)


def add_routes(app: FastAPI, service: Service) -> None:
    model = service.model

    async def vectors_for(body: EmbedRequest) -> tuple[np.ndarray, int]:
        size = model.sentence.size(model.spec.config.hidden_size)
        if (body.dimensions or size) > size:
            raise ApiError(422, f"dimensions: the model's vectors have {size}.")
        work, inputs = Embed(service.predictor, _role(body.prompt_name)), one_or_more(body.inputs)
        rows, num_tokens = await service.run(work, inputs, model.sentence_length, body.truncate)
        vectors = np.array(rows)[:, : body.dimensions]
        if body.normalize:
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return vectors, num_tokens

    # Hugging Face's client posts to the address as it is given.
    @app.post("/", include_in_schema=False)
    @app.post("/embed", response_model=list[list[float]])
    async def embed(body: EmbedRequest) -> Response:
        """A vector for each text. A list of two texts is not a pair."""
        vectors, _ = await vectors_for(body)
        return as_json(vectors.tolist())

    @app.post("/v1/embeddings", response_model=OpenAIResponse)
    async def embeddings(body: OpenAIRequest) -> Response:
        """The same for OpenAI's clients. The vectors have length 1."""
        request = EmbedRequest.model_construct(inputs=body.input, dimensions=body.dimensions)
        vectors, num_tokens = await vectors_for(request)
        rows = map(as_base64, vectors) if body.encoding_format == "base64" else vectors.tolist()
        data = [
            {"object": "embedding", "index": index, "embedding": row}
            for index, row in enumerate(rows)
        ]
        usage = {"prompt_tokens": num_tokens, "total_tokens": num_tokens}
        return as_json({"object": "list", "data": data, "model": model.stored.name, "usage": usage})


def as_base64(vector: np.ndarray) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _role(prompt_name: str | None) -> str | None:
    roles = [role for role, names in PROMPT_NAMES.items() if prompt_name in names]
    if prompt_name and not roles:
        raise ApiError(422, f"prompt_name must be {' or '.join(PROMPT_NAMES)}.")
    return roles[0] if roles else None
