"""The texts that an embedder learns from, as the stream of examples that `Embedder` describes."""

import collections
import functools
import random
from collections.abc import Sequence

import numpy as np

from data.batches.examples import Example
from data.batches.order import ExampleStream, shuffled
from data.batches.packing import MaxSizes
from inference.sentences import SentenceEncoder
from tasks.embedding.text_sets import LABELLED, SCORED, TextSet, TextSets

# Of a text's two targets, its index in the step and its group id, only one is to be counted.
_WEIGHTS = np.array([0, 1], np.float32)


def role_of(kind: str, column: int) -> str | None:
    """Returns the role of a row's text. Only matching texts have a query and documents."""
    if kind in (SCORED, LABELLED):
        return None
    return "document" if column else "query"


class TextSetStream(ExampleStream):
    """Gives each row's texts in turn. A labelled text gets a partner, drawn anew in each epoch."""

    def __init__(self, sets: TextSets, encode: SentenceEncoder, batch_size: int, seed: int) -> None:
        self._kind, self._rows, self._seed = sets.kind, sets.rows, seed
        self.examples_a_row = max(2, *(len(row.texts) for row in sets.rows))
        self._step_size = batch_size * self.examples_a_row
        self._order = functools.lru_cache(2)(lambda epoch: shuffled(len(sets.rows), seed, epoch))
        # The empty text fills the place of a negative that a row lacks.
        keys = {("", None)} | {
            (text, role_of(sets.kind, column))
            for row in sets.rows
            for column, text in enumerate(row.texts)
        }
        self.encoded = {(text, role): encode([text], role) for text, role in keys}
        encode.summarize("The training data")
        longest = max(map(len, self.encoded.values()))
        self.extent = MaxSizes(longest, longest, len(_WEIGHTS))

        names = (name for row in sets.rows for name in ([row.label] if row.label else row.texts))
        self._group_ids = {name: index for index, name in enumerate(dict.fromkeys(["", *names]))}
        self._by_label = collections.defaultdict(list)
        for row in sets.rows if sets.kind == LABELLED else ():
            self._by_label[row.label].append(row.texts[0])
        # Only the scores' order counts, and float32 holds ranks exactly.
        self._ranks = {score: n for n, score in enumerate(sorted({row.score for row in sets.rows}))}

    def __len__(self) -> int:
        return len(self._rows)

    def examples(self, fetched: list[int]) -> list[Example]:
        return list(map(self._example, fetched))

    def _example(self, position: int) -> Example:
        number, column = divmod(position, self.examples_a_row)
        epoch, index = divmod(number, len(self))
        row: TextSet = self._rows[self._order(epoch)[index]]
        if self._kind == LABELLED and column:
            text = self._partner(row.texts[0], self._by_label[row.label], number)
        else:
            text = row.texts[column] if column < len(row.texts) else ""
        group_id = (
            self._ranks[row.score] if self._kind == SCORED else self._group_ids[row.label or text]
        )
        known = self.encoded[text, role_of(self._kind, column) if text else None]
        targets = (position % self._step_size + 1, group_id)
        return Example(
            known.token_ids, known.segment_ids, known.output_positions, targets, _WEIGHTS
        )

    def _partner(self, text: str, texts: Sequence[str], number: int) -> str:
        drawn = random.Random(f"{self._seed}/{number}").sample(texts, min(2, len(texts)))
        return drawn[-1] if drawn[0] == text else drawn[0]
