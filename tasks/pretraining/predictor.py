"""Guessing the tokens behind [MASK]."""

import dataclasses
from collections.abc import Iterable
from typing import overload

import numpy as np

from core.arguments import as_count, as_strings
from core.errors import InputError
from core.parallel import in_parts
from core.shared_options import DEFAULT_TOP_K
from data.batches.examples import Example, build_inputs
from data.tokenization.vocabulary import MASK
from inference.prediction_adapter import Fields, PredictionAdapter
from inference.predictor import Predictor
from tasks.common.logits import probabilities

# Each mask has a logit for every token of the vocabulary.
_TEXTS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True)
class MaskGuess:
    """A token that a `MaskFiller` proposes.

    Args:
        token: The token, as the vocabulary spells it.
        score: Its probability.
        mask: Which of the text's masks it is for, from 0.
        truncated: Whether the text was too long, so that only a window around the mask was read.

    Example:
        [guess] = model.fill_mask("Paris is in [MASK].", top_k=1)
        print(guess.token, guess.score)
    """

    token: str
    score: float
    mask: int
    truncated: bool = False


class MaskFiller(Predictor):
    """A pre-trained model, with its masked-LM head.

    Example:
        model = bertkit.load("google-bert/bert-base-uncased")
        guesses = model.fill_mask("Paris is in [MASK].")
    """

    @overload
    def fill_mask(self, texts: str, top_k: int = DEFAULT_TOP_K) -> list[MaskGuess]: ...  # type: ignore[overload-overlap]

    @overload
    def fill_mask(
        self, texts: Iterable[str], top_k: int = DEFAULT_TOP_K
    ) -> list[list[MaskGuess]]: ...

    def fill_mask(
        self, texts: str | Iterable[str], top_k: int = DEFAULT_TOP_K
    ) -> list[MaskGuess] | list[list[MaskGuess]]:
        """Returns a string's `MaskGuess`es by mask, the best first, or a list of them for a list.

        Args:
            texts: A string with at least one [MASK], or a list of such.
            top_k: How many guesses to return for each mask.

        Example:
            model.fill_mask(["It is [MASK].", "[MASK] and [MASK]"], top_k=3)
        """
        top_k = as_count(top_k, "top_k")
        self.tokenizer.vocabulary.require(MASK)
        results: list[list[MaskGuess]] = []
        for part in in_parts(as_strings(texts, "texts"), _TEXTS_AT_ONCE):
            groups = list(map(self._windows, part))
            for group, logits in zip(groups, self._run_groups(groups), strict=True):
                results.append(self._guesses(np.concatenate(logits), top_k, group[0].num_cut > 0))
        return results[0] if isinstance(texts, str) else results

    def count_masks(self, text: str) -> int:
        """Returns the number of masks in the text. For use inside bertkit."""
        return len(self._between_masks(text)) - 1

    def _between_masks(self, text: str) -> list[str]:
        """Splits the text at [MASK], and at the model's own name for that token."""
        vocab = self.tokenizer.vocab
        own = self.tokenizer.inv_vocab[vocab[MASK]] if MASK in vocab else MASK
        return text.replace(own, MASK).split(MASK)

    def _windows(self, text: str) -> list[Example]:
        """Returns one example or, for a text too long, a window around each mask."""
        *before, last = self._between_masks(text)
        # A mask stands for a word with the space before it.
        first, *others = map(self.tokenizer.encode, [*map(str.rstrip, before), last])
        if not others:
            raise InputError(f"the text {text!r:.60} has no {MASK} to fill.")
        token_ids, masks = first, []
        for following in others:
            masks.append(len(token_ids))
            token_ids += [self.tokenizer.vocab[MASK], *following]
        room = self.max_seq_length - 2
        groups = [masks] if len(token_ids) <= room else [[mask] for mask in masks]
        examples, num_cut = [], max(0, len(token_ids) - room)
        for group in groups:
            start = max(0, min(group[0] - room // 2, len(token_ids) - room))
            window = build_inputs(self.tokenizer, token_ids[start : start + room])
            examples.append(Example(*window, np.array(group) - start + 1, num_cut=num_cut))
        return examples

    def _guesses(self, logits: np.ndarray, top_k: int, truncated: bool) -> list[MaskGuess]:
        vocabulary = self.tokenizer.vocabulary
        return [
            MaskGuess(vocabulary.spelled(index), float(scores[index]), mask, truncated)
            for mask, scores in enumerate(probabilities(logits))
            for index in np.argsort(-scores[: len(vocabulary)])[:top_k]
        ]


class FillMaskAdapter(PredictionAdapter):
    fields = ("text",)
    ranks = True

    def check(self, texts: list[str]) -> None:
        if not self.predictor.count_masks(texts[0]):
            raise InputError(
                f"there is no {MASK} to fill, and the model is not fine-tuned for a task. "
                "For a vector, pass --embed=mean."
            )

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        found = self.predictor.fill_mask([text for [text] in inputs], self.top_k or DEFAULT_TOP_K)
        return [
            {"guesses": list(map(dataclasses.asdict, guesses)), "truncated": guesses[0].truncated}
            for guesses in found
        ]

    def readable(self, result: Fields) -> list[str]:
        guesses = result["guesses"]
        return [
            f"{each['score']:.3f}  {each['token']}  (mask {each['mask'] + 1})" for each in guesses
        ]
