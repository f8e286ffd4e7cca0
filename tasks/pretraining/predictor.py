"""Guessing the words behind [MASK]."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import overload

import numpy as np

from core.errors import InputError
from data.batches.examples import Example, lay_out
from data.batches.packing import Batch
from data.tokenization.vocabulary import MASK
from modeling.types import Tensor
from runtime.predictor import Predictor, as_strings, in_parts
from tasks.common.task_data import probabilities

# Each mask has a logit for every word of the vocabulary.
_TEXTS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True)
class MaskGuess:
    """A word piece for the mask numbered `mask`, from 0, and its probability."""

    token: str
    score: float
    mask: int


class MaskFiller(Predictor):
    """A pre-trained model, with its masked-LM head."""

    @overload
    def fill_mask(self, texts: str, top_k: int = 5) -> list[MaskGuess]: ...  # type: ignore[overload-overlap]

    @overload
    def fill_mask(self, texts: Iterable[str], top_k: int = 5) -> list[list[MaskGuess]]: ...

    def fill_mask(
        self, texts: str | Iterable[str], top_k: int = 5
    ) -> list[MaskGuess] | list[list[MaskGuess]]:
        """The `top_k` guesses for each [MASK] of a string, the best first. A list gives lists."""
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}.")
        self.tokenizer.vocabulary.require(MASK)
        results: list[list[MaskGuess]] = []
        for part in in_parts(as_strings(texts, "texts"), _TEXTS_AT_ONCE):
            outputs = self._run_groups([self._windows(text) for text in part])
            results += (self._guesses(np.concatenate(logits), top_k) for logits in outputs)
        return results[0] if isinstance(texts, str) else results

    def _forward(self) -> Callable[[Batch], Tensor]:
        forward: Callable[[Batch], Tensor] = self._model.network.word_logits
        return forward

    def _windows(self, text: str) -> list[Example]:
        """One example or, for a text too long, a window around each mask."""
        first, *others = map(self.tokenizer.encode, text.split(MASK))
        if not others:
            raise InputError(f"the text {text!r:.60} has no {MASK} to fill.")
        pieces, masks = first, []
        for following in others:
            masks.append(len(pieces))
            pieces += [self.tokenizer.vocab[MASK], *following]
        room = self.max_seq_length - 2
        examples = []
        for group in [masks] if len(pieces) <= room else [[mask] for mask in masks]:
            start = max(0, min(group[0] - room // 2, len(pieces) - room))
            window = lay_out(self.tokenizer, pieces[start : start + room])
            examples.append(Example(*window, np.array(group) - start + 1))
        return examples

    def _guesses(self, logits: np.ndarray, top_k: int) -> list[MaskGuess]:
        tokens = self.tokenizer.inv_vocab
        return [
            MaskGuess(tokens[index], float(scores[index]), mask)
            for mask, scores in enumerate(probabilities(logits))
            for index in np.argsort(-scores[: len(self.tokenizer.vocabulary)])[:top_k]
        ]
