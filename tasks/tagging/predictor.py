"""Finding entities in raw text, or in lists of words."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import overload

import numpy as np

from core.arguments import as_list, as_strings
from core.parallel import in_parts
from data.tables.cells import parse_words
from data.tables.table import Table
from data.tables.text_columns import ColumnNames
from inference.prediction_adapter import Fields, PredictionAdapter, RowReader, Words
from inference.predictor import Predictor
from tasks.tagging.sentences import Sentence
from tasks.tagging.tag_set import Entity, TagSet, find_entities
from tasks.tagging.units import Units
from tasks.tagging.words import word_windows


class EntityTagger(Predictor):
    """A model from run_ner.py. With plain tags, such as parts of speech, each word is a result.

    Example:
        model = bertkit.load("runs/conll")
        entities = model.predict("Orla left the U.S. today.")
    """

    @property
    def labels(self) -> tuple[str, ...]:
        """The tags, in the order of the model's outputs."""
        return self._tag_set.labels

    @overload
    def predict(self, texts: str) -> list[Entity]: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, texts: Iterable[str | Sequence[str]]) -> list[list[Entity]]: ...

    def predict(
        self, texts: str | Iterable[str | Sequence[str]]
    ) -> list[Entity] | list[list[Entity]]:
        """Returns the `Entity` list of one string, or one for each text of a list.

        Args:
            texts: A string of any length, or a list. In the list a text may itself be a list of
                words, and its entities' `start` and `end` then count words.

        Example:
            model.predict([["Orla", "left", "the", "U.S."], ["Rain", "fell"]])
        """
        sources = [
            text if isinstance(text, str) else as_strings(text, f"texts[{index}]")
            for index, text in enumerate(as_list(texts, "texts"))
        ]
        results = [found for part in in_parts(sources) for found in self._entities(part)]
        return results[0] if isinstance(texts, str) else results

    @functools.cached_property
    def _tag_set(self) -> TagSet:
        return TagSet.of_model(self._model.metadata)

    def _entities(self, sources: list[str | list[str]]) -> list[list[Entity]]:
        units = Units.of_model(self._model.metadata, self.tokenizer)
        all_spans, windows = [], []
        for source in sources:
            if isinstance(source, str):
                spans = units.find(source)
                word_ids = units.encode(source, spans)
            else:
                spans = [(index, index + 1) for index in range(len(source))]
                sentence = Sentence(source, None, [], 0)
                word_ids = units.encode(sentence.located_text, sentence.word_places)
            windows.append(word_windows([word_ids], self.tokenizer, self.max_seq_length))
            all_spans.append(spans)
        answered = zip(sources, all_spans, self._run_groups(windows), strict=True)
        return [
            find_entities(source, spans, np.concatenate(logits), self._tag_set) if spans else []
            for source, spans, logits in answered
        ]


class EntityAdapter(PredictionAdapter):
    fields = ("text",)
    word_fields = ("tokens", "words")
    usual_columns = (*PredictionAdapter.usual_columns, *word_fields)

    def row_reader(
        self, table: Table, explicit: ColumnNames, learned: ColumnNames, needs_pairs: bool
    ) -> RowReader:
        words = table.find(self.word_fields)
        if words is None or explicit.text or table.find(self.fields) is not None:
            return super().row_reader(table, explicit, learned, needs_pairs)
        return lambda cells: Words(parse_words(cells[words]))

    def check(self, texts: list[str]) -> None:
        """Accepts every input, since a list of words is no pair."""

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        texts = [each if isinstance(each, Words) else each[0] for each in inputs]
        found = self.predictor.predict(texts)
        return [{"entities": list(map(dataclasses.asdict, entities))} for entities in found]

    def readable(self, result: Fields) -> list[str]:
        return ["{score:.3f}  {label}  {text}".format(**entity) for entity in result["entities"]]
