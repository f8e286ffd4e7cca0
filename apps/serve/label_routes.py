"""/predict and /rerank, as text-embeddings-inference defines them."""

import asyncio
import dataclasses
from typing import Annotated, Any

import numpy as np
import pydantic
from fastapi import FastAPI, Response

from apps.serve.batching import Inputs
from apps.serve.errors import ApiError
from apps.serve.service import Service, Truncating, as_json, one_or_more
from apps.serve.vector_routes import Embed
from inference.sentences import similarities
from tasks.classification.labels import stored_label_set
from tasks.classification.metrics import values_of
from tasks.classification.predictor import TextClassifier
from tasks.common.logits import sigmoid

_TextOrPair = Annotated[list[str], pydantic.Field(min_length=1, max_length=2)]
# A model may have 200,000 labels.
_MAX_SCORES = 250_000
_VALUE_LABEL = "value"


class PredictRequest(Truncating):
    inputs: str | _TextOrPair | list[_TextOrPair] = pydantic.Field(
        description='A text, the pair ["a", "b"], or a batch of either: [["a"], ["b"]].'
    )
    raw_scores: bool = False
    top_k: int | None = pydantic.Field(None, ge=1, description="By default, every label.")


class Prediction(pydantic.BaseModel):
    label: str
    score: float
    applies: bool | None = pydantic.Field(None, description="For a model of several labels a text.")


class RerankRequest(Truncating):
    query: str
    texts: list[str]
    raw_scores: bool = False
    return_text: bool = False


class Rank(pydantic.BaseModel):
    index: int
    score: float
    text: str | None = None


@dataclasses.dataclass(frozen=True)
class _Logits:
    classifier: TextClassifier

    def __call__(self, inputs: Inputs) -> Any:
        return np.concatenate(list(self.classifier._logits(inputs, "predict")))


def add_predict(app: FastAPI, service: Service) -> None:
    model, label_set = service.model, stored_label_set(service.model.metadata)
    labels = model.metadata.labels or (_VALUE_LABEL,)

    @app.post("/predict", response_model=list[Prediction] | list[list[Prediction]])
    async def predict(body: PredictRequest) -> Response:
        """The labels, best first. A regression has one, whose score is the value."""
        given: Any = [body.inputs] if isinstance(body.inputs, str) else body.inputs
        is_batch = not given or isinstance(given[0], list)
        inputs = given if is_batch else [given]
        if model.reads_pairs and any(len(texts) < 2 for texts in inputs):
            raise ApiError(422, 'this model reads pairs, such as ["first", "second"].')
        if len(inputs) * min(len(labels), body.top_k or len(labels)) > _MAX_SCORES:
            raise ApiError(413, f"the answer would hold over {_MAX_SCORES:,} scores. Pass top_k.")
        logits = await _logits(service, inputs, body)
        values = values_of(label_set.problem_type, logits)
        scores = logits if body.raw_scores else values
        applying = label_set.applying(values) if label_set.is_multi_label else None
        results = [
            [
                {"label": labels[index], "score": float(scores[row, index])}
                | ({} if applying is None else {"applies": bool(applying[row, index])})
                for index in order[: body.top_k].tolist()
            ]
            for row, order in enumerate(np.argsort(-logits, axis=1, kind="stable"))
        ]
        return as_json(results if is_batch else results[0])


def add_rerank(app: FastAPI, service: Service) -> None:
    @app.post("/rerank", response_model=list[Rank])
    async def rerank(body: RerankRequest) -> Response:
        """The texts, best first: by a cross-encoder's probability, or an embedder's similarity."""
        service.check_count(len(body.texts))
        if isinstance(service.predictor, TextClassifier):
            logits = await _logits(service, [[body.query, text] for text in body.texts], body)
            merits = (np.diff(logits) if logits.shape[1] == 2 else logits)[:, 0].astype(float)
            scores = merits if body.raw_scores else sigmoid(merits)
        else:
            scores = merits = await _similarities(service, body)
        ranks = [
            {"index": index, "score": float(scores[index])}
            | ({"text": body.texts[index]} if body.return_text else {})
            for index in np.argsort(-merits, kind="stable").tolist()
        ]
        return as_json(ranks)


async def _logits(service: Service, inputs: Inputs, body: Truncating) -> np.ndarray:
    assert isinstance(service.predictor, TextClassifier)
    has_windows = service.model.setting("long_text", "head") == "windows"
    length = None if has_windows else service.model.max_seq_length
    answered = await service.run(_Logits(service.predictor), inputs, length, body.truncate)
    return np.array(answered.results)


async def _similarities(service: Service, body: RerankRequest) -> np.ndarray:
    length = service.model.sentence_length
    sides = await asyncio.gather(
        service.run(Embed(service.predictor, "query"), [[body.query]], length, body.truncate),
        service.run(
            Embed(service.predictor, "document"), one_or_more(body.texts), length, body.truncate
        ),
    )
    query, documents = (np.array(side.results) for side in sides)
    return similarities(query, documents, service.model.sentence.similarity)[0]
