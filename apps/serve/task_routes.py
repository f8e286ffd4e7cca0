"""Entities, answers, choices and masks: one input or a list in, and the same shape out."""

from typing import Annotated, Any

import pydantic
from fastapi import FastAPI, Response

from apps.serve.service import ApiError, ListOf, Service, TruncatingRequest, as_list
from core.shared_options import DEFAULT_TOP_K
from tasks.multiple_choice.predictor import Choice
from tasks.pretraining.predictor import MaskFiller, MaskGuess
from tasks.question_answering.predictor import Answer
from tasks.tagging.tag_set import Entity

_TopK = Annotated[int, pydantic.Field(ge=1, le=100)]
# Each has a logit for every token of the vocabulary.
_MAX_MASKS = 256


class EntityRequest(TruncatingRequest):
    inputs: str | ListOf[str]


class MaskRequest(EntityRequest):
    top_k: _TopK = DEFAULT_TOP_K


class Question(pydantic.BaseModel):
    question: str
    context: str


class AnswerRequest(TruncatingRequest):
    inputs: Question | ListOf[Question]
    top_k: _TopK = 1


class Choices(pydantic.BaseModel):
    context: str
    choices: ListOf[str] = pydantic.Field(min_length=2)


class ChoiceRequest(TruncatingRequest):
    inputs: Choices | ListOf[Choices]


def _shaped_like(inputs: object, results: list[Any]) -> Any:
    return results if isinstance(inputs, list) else results[0]


def add_entities(app: FastAPI, service: Service) -> None:
    @app.post("/entities", response_model=list[Entity] | list[list[Entity]])
    def entities(body: EntityRequest) -> Response:
        """Each text's entities. start and end count Unicode characters."""
        texts = as_list(body.inputs)
        service.check_count(len(texts))
        found = service.predictor_for(body).predict(texts)
        return service.answer(_shaped_like(body.inputs, found), texts)


def add_answers(app: FastAPI, service: Service) -> None:
    @app.post("/answers", response_model=list[Answer] | list[list[Answer]])
    def answers(body: AnswerRequest) -> Response:
        """Each question's best answers. An empty one means that there is none."""
        pairs = [(each.question, each.context) for each in as_list(body.inputs)]
        service.check_count(len(pairs))
        found = service.predictor_for(body).best_answers(pairs, body.top_k)
        return service.answer(_shaped_like(body.inputs, list(found)), map(" ".join, pairs))


def add_choices(app: FastAPI, service: Service) -> None:
    @app.post("/choices", response_model=Choice | list[Choice])
    def choices(body: ChoiceRequest) -> Response:
        """The best continuation of each context."""
        contexts = [each.context for each in as_list(body.inputs)]
        endings = [each.choices for each in as_list(body.inputs)]
        service.check_count(sum(map(len, endings)), "choices")
        found = service.predictor_for(body).predict(contexts, endings)
        return service.answer(_shaped_like(body.inputs, found), contexts)


def add_masks(app: FastAPI, service: Service) -> None:
    filler = service.predictor
    assert isinstance(filler, MaskFiller)

    @app.post("/masks", response_model=list[MaskGuess] | list[list[MaskGuess]])
    def masks(body: MaskRequest) -> Response:
        """The likeliest tokens for each [MASK]."""
        texts = as_list(body.inputs)
        count = sum(max(1, filler.count_masks(text)) for text in texts)
        if count > _MAX_MASKS:
            raise ApiError(413, f"a request may hold {_MAX_MASKS} masks, and this has {count:,}.")
        service.check_count(count, "masks")
        found = service.predictor_for(body).fill_mask(texts, body.top_k)
        return service.answer(_shaped_like(body.inputs, found), texts)
