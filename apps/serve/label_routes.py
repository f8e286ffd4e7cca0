"""/predict, as text-embeddings-inference defines it."""

from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from fastapi import FastAPI, Response

from apps.serve.service import ApiError, ListOf, Service, TruncatingRequest
from model_io.trained_model import TrainedModel
from tasks.classification.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL, stored_label_set
from tasks.classification.metrics import abstains, confidence, values_of

_TextOrPair = Annotated[ListOf[str], pydantic.Field(min_length=1, max_length=2)]
# A model may have 200,000 labels.
_MAX_SCORES = 250_000
_VALUE_LABEL = "value"
_FUNCTIONS = {SINGLE_LABEL: "softmax", MULTI_LABEL: "sigmoid", REGRESSION: "none"}


class PredictRequest(TruncatingRequest):
    inputs: str | ListOf[str] | ListOf[_TextOrPair] = pydantic.Field(
        description='A text, or a batch: [["a"], ["b"]]. For a model of pairs, ["a", "b"] is one.'
    )
    raw_scores: bool = False
    top_k: int | None = pydantic.Field(None, ge=1, description="By default, every label.")


class PipelineRequest(PredictRequest):
    function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None


class Prediction(pydantic.BaseModel):
    label: str | None = pydantic.Field(description="Null, and first, where the model abstains.")
    score: float
    applies: bool | None = pydantic.Field(None, description="For a model of several labels a text.")
    confidence: float | None = pydantic.Field(
        None, description="The probability that the whole answer is right, if that is no `score`."
    )
    abstained: bool | None = pydantic.Field(None, description="True beside a null label.")
    truncated: bool | None = pydantic.Field(None, description="True if part of the text was cut.")


def is_cross_encoder(model: TrainedModel) -> bool:
    """Whether the model gives one score for a pair."""
    has_one_score = model.head.name == "classification" and len(model.metadata.labels or ()) <= 2
    return has_one_score and _may_read_pairs(model)


def is_reranker(model: TrainedModel) -> bool:
    """Whether the model is a cross-encoder of one output that has no name, such as "toxic"."""
    return is_cross_encoder(model) and model.metadata.labels in (None, (), ("0",))


def _may_read_pairs(model: TrainedModel) -> bool:
    # A model from elsewhere has no task, and does not say what it reads.
    return model.reads_pairs or model.metadata.task is None


def add_predict(app: FastAPI, service: Service) -> None:
    model = service.model
    label_set = stored_label_set(model.metadata)
    labels = model.metadata.labels or (_VALUE_LABEL,)

    @app.post("/predict", response_model=list[Prediction] | list[list[Prediction]])
    def predict(body: PredictRequest) -> Response:
        """The labels, best first. A regression has one, whose score is the value."""
        given: Any = [body.inputs] if isinstance(body.inputs, str) else body.inputs
        is_batch = not given or isinstance(given[0], list)
        inputs = given if is_batch else [given]
        service.check_count(len(inputs))
        _check_pairs(model, inputs, is_batch)
        if len(inputs) * min(len(labels), body.top_k or len(labels)) > _MAX_SCORES:
            raise ApiError(413, f"the answer would hold over {_MAX_SCORES:,} scores. Pass top_k.")
        logits, truncated = service.predictor_for(body).read(inputs)
        values = values_of(label_set.problem_type, logits)
        scores = logits if body.raw_scores else values
        applying = label_set.applying(values) if label_set.is_multi_label else None
        results = []
        for row, order in enumerate(np.argsort(-logits, axis=1, kind="stable")):
            predictions, whole = [], confidence(label_set, values[row])
            for index in order[: body.top_k].tolist():
                prediction = {"label": labels[index], "score": float(scores[row, index])}
                if applying is not None:
                    prediction["applies"] = bool(applying[row, index])
                if applying is not None or label_set.scope_scaling:
                    prediction["confidence"] = whole
                if truncated[row]:
                    prediction["truncated"] = True
                predictions.append(prediction)
            if abstains(label_set, values[row]):
                predictions.insert(0, predictions[0] | {"label": None, "abstained": True})
            results.append(predictions[: body.top_k])
        return service.answer(results if is_batch else results[0], map(" ".join, inputs))

    def classify(body: PipelineRequest) -> Response:
        """Answers as Hugging Face's hosted pipeline does: with a list for each text."""
        function = body.function_to_apply
        if function not in (None, "none", _FUNCTIONS[label_set.problem_type]):
            raise ApiError(422, f"function_to_apply: this model's scores are no {function}.")
        body.raw_scores |= function == "none"
        if isinstance(body.inputs, str):
            body.inputs = [[body.inputs]]
        return predict(body)

    if not is_reranker(model):
        app.post("/", include_in_schema=False)(classify)


def _check_pairs(model: TrainedModel, inputs: list[list[str]], is_batch: bool) -> None:
    """Refuses texts that would be read as a pair when that may not be meant, and the reverse."""
    sizes = set(map(len, inputs))
    if model.reads_pairs:
        if sizes != {2}:
            raise ApiError(422, 'this model reads pairs: send ["a", "b"], or a list of those.')
    elif sizes == {1}:
        return
    elif not _may_read_pairs(model):
        raise ApiError(422, 'this model reads single texts. Send several as [["a"], ["b"]].')
    elif not is_batch and not (sizes == {2} and is_reranker(model)):
        raise ApiError(
            422,
            "this model does not say whether it reads pairs. "
            'Send several texts as [["a"], ["b"]], and a pair as [["a", "b"]].',
        )
