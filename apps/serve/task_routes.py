"""Entities, answers, choices and masks: one input or a list in, and the same shape out."""

import dataclasses
from typing import Annotated, Any

import pydantic
from fastapi import FastAPI, Response

from apps.serve.batching import Inputs
from apps.serve.service import Service, as_json, one_or_more
from core.lazy_import import import_by_name
from core.shared_options import DEFAULT_TOP_K
from inference.prediction_adapter import PredictionAdapter
from tasks.multiple_choice.predictor import Choice
from tasks.pretraining.predictor import MaskFiller, MaskGuess
from tasks.question_answering.predictor import Answer
from tasks.tagging.entities import Entity

_TopK = Annotated[int, pydantic.Field(ge=1, le=100)]


class EntityRequest(pydantic.BaseModel):
    inputs: str | list[str]


class MaskRequest(EntityRequest):
    top_k: _TopK = DEFAULT_TOP_K


class Question(pydantic.BaseModel):
    question: str
    context: str


class AnswerRequest(pydantic.BaseModel):
    inputs: Question | list[Question]
    top_k: _TopK = 1


class Choices(pydantic.BaseModel):
    context: str
    choices: list[str] = pydantic.Field(min_length=2)


class ChoiceRequest(pydantic.BaseModel):
    inputs: Choices | list[Choices]


@dataclasses.dataclass(frozen=True)
class _Results:
    form: PredictionAdapter

    def __call__(self, inputs: Any) -> Any:
        return self.form.results(inputs)


async def _answer(
    service: Service, given: object, inputs: Inputs, field: str | None, top_k: int | None = None
) -> Response:
    """Answers with that `field` of each result."""
    form = import_by_name(service.model.head.adapter)(service.predictor, top_k)
    results, _ = await service.run(_Results(form), inputs)
    picked = [result[field] if field else result for result in results]
    return as_json(picked if isinstance(given, list) else picked[0])


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def add_entities(app: FastAPI, service: Service) -> None:
    @app.post("/entities", response_model=list[Entity] | list[list[Entity]])
    async def entities(body: EntityRequest) -> Response:
        """Each text's entities. start and end count Unicode characters."""
        return await _answer(service, body.inputs, one_or_more(body.inputs), "entities")


def add_answers(app: FastAPI, service: Service) -> None:
    @app.post("/answers", response_model=list[Answer] | list[list[Answer]])
    async def answers(body: AnswerRequest) -> Response:
        """Each question's best answers. An empty one means that there is none."""
        inputs = [[each.question, each.context] for each in _listed(body.inputs)]
        return await _answer(service, body.inputs, inputs, "candidates", body.top_k)


def add_choices(app: FastAPI, service: Service) -> None:
    @app.post("/choices", response_model=Choice | list[Choice])
    async def choices(body: ChoiceRequest) -> Response:
        """How each context best goes on."""
        inputs = [[each.context, *each.choices] for each in _listed(body.inputs)]
        service.check_count(sum(len(texts) - 1 for texts in inputs), "choices")
        return await _answer(service, body.inputs, inputs, None)


def add_masks(app: FastAPI, service: Service) -> None:
    filler = service.predictor
    assert isinstance(filler, MaskFiller)

    @app.post("/masks", response_model=list[MaskGuess] | list[list[MaskGuess]])
    async def masks(body: MaskRequest) -> Response:
        """The likeliest words for each [MASK]."""
        inputs = one_or_more(body.inputs)
        # Each has a logit for every word of the vocabulary.
        counts = (max(1, len(filler._between_masks(text)) - 1) for [text] in inputs)
        service.check_count(sum(counts), "masks")
        return await _answer(service, body.inputs, inputs, "guesses", body.top_k)
