"""A predictor behind the batcher, and the limits on what one request may ask of it."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import pydantic
import pydantic_core
from fastapi import Response

from apps.serve.batching import Batcher, Inputs, Work
from apps.serve.errors import ApiError
from apps.serve.options import ServeOptions
from data.batches.examples import num_special_tokens
from inference.predictor import Predictor
from model_io.trained_model import TrainedModel

# More would keep the other requests waiting while they are counted.
_CHARACTERS_COUNTED_AT_ONCE = 10_000


class Truncating(pydantic.BaseModel):
    truncate: bool | None = pydantic.Field(
        None, description="If false, a text that is too long is refused, and not cut."
    )
    truncation_direction: Literal["right", "Right"] = "right"


class Answered(NamedTuple):
    results: Sequence[Any]
    num_tokens: int


class Service:
    def __init__(
        self, predictor: Predictor, model: TrainedModel, options: ServeOptions, batcher: Batcher
    ) -> None:
        self.predictor, self.model, self.options = predictor, model, options
        self._batcher = batcher

    def check_count(self, count: int, what: str = "texts") -> None:
        if not count:
            raise ApiError(400, f"there are no {what}.")
        if count > (most := self.options.max_texts):
            raise ApiError(413, f"a request may hold {most} {what}, and this has {count:,}.")

    async def run(
        self, work: Work, inputs: Inputs, cut_at: int | None = None, may_cut: bool | None = None
    ) -> Answered:
        """`cut_at` is the length beyond which the work drops an input's end, if it does."""
        self.check_count(len(inputs))
        if sum(len(text) for texts in inputs for text in texts) > _CHARACTERS_COUNTED_AT_ONCE:
            lengths = await asyncio.to_thread(self._lengths, inputs)
        else:
            lengths = self._lengths(inputs)
        if cut_at and may_cut is False and max(lengths) > cut_at:
            raise ApiError(422, f"a text has {max(lengths):,} tokens, and {cut_at} are read.")
        num_tokens = sum(min(length, cut_at or length) for length in lengths)
        return Answered(await self._batcher.run(work, inputs, num_tokens), num_tokens)

    def _lengths(self, inputs: Inputs) -> list[int]:
        tokenizer = self.predictor.tokenizer
        # A query or a context may be in every input.
        distinct = {text for texts in inputs for text in texts}
        counts = {text: len(tokenizer.encode(text)) for text in distinct}
        return [
            num_special_tokens(tokenizer, len(texts) > 1) + sum(map(counts.__getitem__, texts))
            for texts in inputs
        ]


def one_or_more(given: str | list[str]) -> list[list[str]]:
    return [[text] for text in ([given] if isinstance(given, str) else given)]


def as_json(content: Any) -> Response:
    """FastAPI's own way checks every number again, which takes as long as a small model."""
    return Response(
        pydantic_core.to_json(content, inf_nan_mode="null"), media_type="application/json"
    )
