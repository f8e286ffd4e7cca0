"""Finding entities in raw text."""

import dataclasses
import re
from collections.abc import Iterable
from typing import overload

import numpy as np

from core.parallel import in_parts
from data.tokenization.tokenizer import Token
from runtime.arguments import as_strings
from runtime.backends import Outputs
from runtime.json_form import Fields, JsonForm
from runtime.predictor import Predictor
from tasks.common.logits import probabilities
from tasks.tagging.chunks import Chunk, find_chunks, mark_chunks
from tasks.tagging.word_windows import word_windows

Word = list[Token]


@dataclasses.dataclass(frozen=True)
class Entity:
    """`text` stands at `[start:end]` in the input. `score` is the mean over its words."""

    label: str
    text: str
    start: int
    end: int
    score: float


class EntityTagger(Predictor):
    """A model from run_ner.py. With plain tags, such as parts of speech, each word is a result."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self._model.card.labels or ()

    @overload
    def predict(self, texts: str) -> list[Entity]: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, texts: Iterable[str]) -> list[list[Entity]]: ...

    def predict(self, texts: str | Iterable[str]) -> list[Entity] | list[list[Entity]]:
        """The entities of one string, or a list of them for each of a list, however long."""
        results: list[list[Entity]] = []
        for part in in_parts(as_strings(texts, "texts")):
            words = [self._words(text) for text in part]
            pieces = ([[token.id for token in word] for word in each] for each in words)
            windows = [word_windows([each], self.tokenizer, self.max_seq_length) for each in pieces]
            results += map(self._entities, part, words, self._run_groups(windows))
        return results[0] if isinstance(texts, str) else results

    def _words(self, text: str) -> list[Word]:
        words: list[Word] = []
        for token in self.tokenizer.encode_with_offsets(text):
            if words and re.match("##.", self.tokenizer.inv_vocab[token.id]):
                words[-1].append(token)
            else:
                words.append([token])
        return words

    def _entities(self, text: str, words: list[Word], logits: Outputs) -> list[Entity]:
        if not words:
            return []
        scores = probabilities(np.concatenate(logits))
        tags = [self.labels[index] for index in scores.argmax(axis=1)]
        if mark_chunks(self.labels):
            chunks = find_chunks(tags)
        else:
            chunks = [Chunk(index, index + 1, tag) for index, tag in enumerate(tags)]
        entities = []
        for first, after, label in chunks:
            start, end = words[first][0].start, words[after - 1][-1].end
            score = float(scores[first:after].max(axis=1).mean())
            entities.append(Entity(label, text[start:end], start, end, score))
        return entities


class EntityForm(JsonForm):
    fields = ("text",)

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        found = self.predictor.predict([text for [text] in inputs])
        return [{"entities": list(map(dataclasses.asdict, entities))} for entities in found]

    def readable(self, result: Fields) -> list[str]:
        return ["{score:.3f}  {label}  {text}".format(**entity) for entity in result["entities"]]
