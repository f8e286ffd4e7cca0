"""Guessing the words behind [MASK]."""

import dataclasses
from collections.abc import Iterable
from typing import overload

import numpy as np

from core.argument_types import as_count
from core.errors import InputError
from core.parallel import in_parts
from core.shared_options import DEFAULT_TOP_K
from data.batches.examples import Example, build_inputs
from data.tokenization.vocabulary import MASK
from inference.arguments import as_strings
from inference.prediction_adapter import Fields, PredictionAdapter
from inference.predictor import Predictor
from tasks.common.logits import probabilities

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
    def fill_mask(self, texts: str, top_k: int = DEFAULT_TOP_K) -> list[MaskGuess]: ...  # type: ignore[overload-overlap]

    @overload
    def fill_mask(
        self, texts: Iterable[str], top_k: int = DEFAULT_TOP_K
    ) -> list[list[MaskGuess]]: ...

    def fill_mask(
        self, texts: str | Iterable[str], top_k: int = DEFAULT_TOP_K
    ) -> list[MaskGuess] | list[list[MaskGuess]]:
        """The `top_k` guesses for each [MASK] of a string, the best first. A list gives lists."""
        top_k = as_count(top_k, "top_k")
        self.tokenizer.vocabulary.require(MASK)
        results: list[list[MaskGuess]] = []
        for part in in_parts(as_strings(texts, "texts"), _TEXTS_AT_ONCE):
            outputs = self._run_groups([self._windows(text) for text in part])
            results += (self._guesses(np.concatenate(logits), top_k) for logits in outputs)
        return results[0] if isinstance(texts, str) else results

    def _between_masks(self, text: str) -> list[str]:
        """A mask is [MASK], or the model's own name for it."""
        vocab = self.tokenizer.vocab
        own = self.tokenizer.inv_vocab[vocab[MASK]] if MASK in vocab else MASK
        return text.replace(own, MASK).split(MASK)

    def _windows(self, text: str) -> list[Example]:
        """One example or, for a text too long, a window around each mask."""
        *before, last = self._between_masks(text)
        # A mask stands for a word with the space before it.
        first, *others = map(self.tokenizer.encode, [*map(str.rstrip, before), last])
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
            window = build_inputs(self.tokenizer, pieces[start : start + room])
            examples.append(Example(*window, np.array(group) - start + 1))
        return examples

    def _guesses(self, logits: np.ndarray, top_k: int) -> list[MaskGuess]:
        vocabulary = self.tokenizer.vocabulary
        return [
            MaskGuess(vocabulary.spelled(index), float(scores[index]), mask)
            for mask, scores in enumerate(probabilities(logits))
            for index in np.argsort(-scores[: len(vocabulary)])[:top_k]
        ]


class FillMaskAdapter(PredictionAdapter):
    fields = ("text",)
    ranks = True

    def check(self, texts: list[str]) -> None:
        if len(self.predictor._between_masks(texts[0])) < 2:
            raise InputError(
                f"there is no {MASK} to fill, and the model is not fine-tuned for a task. "
                "For a vector, pass --embed=mean."
            )

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        found = self.predictor.fill_mask([text for [text] in inputs], self.top_k or DEFAULT_TOP_K)
        return [{"guesses": list(map(dataclasses.asdict, guesses))} for guesses in found]

    def readable(self, result: Fields) -> list[str]:
        guesses = result["guesses"]
        return [
            f"{each['score']:.3f}  {each['token']}  (mask {each['mask'] + 1})" for each in guesses
        ]
