"""Reranking, in the protocol of text-embeddings-inference and in Cohere's."""

from typing import Any

import numpy as np
import pydantic
from fastapi import FastAPI, Response

from apps.serve.label_routes import is_reranker
from apps.serve.service import ApiError, EitherSideRequest, ListOf, Service
from inference.predictor import Hit
from tasks.classification.predictor import TextClassifier
from tasks.common.logits import sigmoid


class RerankRequest(EitherSideRequest):
    query: str
    texts: ListOf[str]
    raw_scores: bool = False
    return_text: bool = False


class CohereRequest(EitherSideRequest):
    query: str
    documents: ListOf[str | dict[str, Any]]
    model: str | None = pydantic.Field(None, description="Any name: the server has one model.")
    top_n: int | None = pydantic.Field(None, ge=1, description="By default, every document.")
    rank_fields: ListOf[str] | None = pydantic.Field(
        None, description='What is read of a document that is an object. By default, "text".'
    )
    return_documents: bool | None = None


class Passage(pydantic.BaseModel):
    index: int
    start: int = pydantic.Field(description="Of the best passage, in Unicode characters.")
    end: int
    truncated: bool = pydantic.Field(description="Whether part of the query was cut.")


class Rank(Passage):
    score: float
    text: str | None = None


class CohereRank(Passage):
    relevance_score: float
    document: dict[str, Any] | None = None


class CohereResponse(pydantic.BaseModel):
    results: list[CohereRank]


def add_routes(app: FastAPI, service: Service) -> None:
    @app.post("/rerank", response_model=list[Rank])
    def rerank(body: RerankRequest) -> Response:
        """The texts, best first: by a cross-encoder's probability, or an embedder's similarity.

        A long text is read in overlapping passages, and has the score of its best.
        """
        ranks = []
        for hit in _ranked(service, body, body.texts):
            score = hit.score if body.raw_scores else _relevance(service, hit)
            ranks.append(_passage(hit) | {"score": score})
            if body.return_text:
                ranks[-1]["text"] = hit.text
        return service.answer(ranks, body.texts)

    @app.post("/v2/rerank", response_model=CohereResponse)
    @app.post("/v1/rerank", response_model=CohereResponse)
    def cohere_rerank(body: CohereRequest) -> Response:
        """The same for Cohere's clients and Open WebUI."""
        names = list(dict.fromkeys(body.rank_fields or ["text"]))
        texts = [_text_of(each, names) for each in body.documents]
        results = []
        for hit in _ranked(service, body, texts)[: body.top_n]:
            results.append(_passage(hit) | {"relevance_score": _relevance(service, hit)})
            if body.return_documents:
                given = body.documents[hit.index]
                fields = given if isinstance(given, dict) else {}
                results[-1]["document"] = {"text": hit.text} | fields
        return service.answer({"results": results}, texts)

    if is_reranker(service.model):
        app.post("/", include_in_schema=False)(rerank)


def _ranked(service: Service, body: RerankRequest | CohereRequest, texts: list[str]) -> list[Hit]:
    """Returns the hits, best first. A cross-encoder's scores are logits."""
    service.check_count(len(texts))
    hits = service.predictor_for(body).matches(body.query, texts)
    if body.keeps_end and any(hit.truncated for hit in hits):
        raise ApiError(
            422,
            "the query is too long, and only its start can be kept. "
            'Shorten it, or set truncation_direction to "right".',
        )
    return sorted(hits, key=lambda hit: -hit.score)


def _relevance(service: Service, hit: Hit) -> float:
    is_logit = isinstance(service.predictor, TextClassifier)
    return float(sigmoid(np.array(hit.score))) if is_logit else hit.score


def _passage(hit: Hit) -> dict[str, Any]:
    return {name: getattr(hit, name) for name in Passage.model_fields}


def _text_of(document: str | dict[str, Any], fields: list[str]) -> str:
    if isinstance(document, str):
        return document
    for name in fields:
        if not isinstance(document.get(name), str):
            raise ApiError(
                422, f"a document has no text under {name!r:.60}. Name its fields in rank_fields."
            )
    return "\n".join(document[name] for name in fields)
