"""Picking the best of several continuations."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import overload

import numpy as np

from core.arguments import as_list, as_strings
from core.errors import InputError
from core.parallel import in_parts
from data.batches.examples import TextEncoder
from data.tables.cells import parse_list
from data.tables.table import ColumnRole, Table
from data.tables.text_columns import ColumnNames
from inference.prediction_adapter import Fields, PredictionAdapter, RowReader, cells_in
from inference.predictor import Predictor
from tasks.common.logits import probabilities
from tasks.multiple_choice.swag import SWAG_NAMES, SwagColumns


@dataclasses.dataclass(frozen=True)
class Choice:
    """What a `ChoicePicker` picks.

    Args:
        index: The best choice's position, from 0.
        text: That choice.
        score: Its probability.
        scores: Every choice's probability, in the order given.
        truncated: Whether part of the context or of a choice went unread.

    Example:
        model.predict("She opens the fridge and", ["takes the milk.", "flies away."]).text
    """

    index: int
    text: str
    score: float
    scores: tuple[float, ...]
    truncated: bool = False


class ChoicePicker(Predictor):
    """A model from run_swag.py.

    Example:
        model = bertkit.load("runs/swag")
        choice = model.predict("She opens the fridge and", ["takes the milk.", "flies away."])
    """

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, context: str, choices: Iterable[str]
    ) -> Choice: ...

    @overload
    def predict(self, context: Iterable[str], choices: Iterable[Sequence[str]]) -> list[Choice]: ...

    def predict(
        self, context: str | Iterable[str], choices: Iterable[Sequence[str]]
    ) -> Choice | list[Choice]:
        """Returns a `Choice` for one context, or a list of them for a list.

        Args:
            context: A string, or a list of strings.
            choices: At least two continuations, or a list of them for each context.

        Example:
            model.predict(["He eats", "She drives"], [["a pie.", "a car."], ["a pie.", "a car."]])
        """
        contexts = as_strings(context, "context")
        groups: list = [choices] if isinstance(context, str) else as_list(choices, "choices")
        lists = [as_strings(each, "choices") for each in groups]
        if len(lists) != len(contexts) or any(len(each) < 2 for each in lists):
            raise InputError("each context needs its own list of at least two choices.")
        encode = TextEncoder(self._normalizing, self.max_seq_length)
        results = []
        for part in in_parts(zip(contexts, lists, strict=True)):
            groups = [[encode((first, text))[0] for text in texts] for first, texts in part]
            for (_, texts), group, outputs in zip(
                part, groups, self._run_groups(groups), strict=True
            ):
                logits = np.concatenate(outputs)[:, 0]
                scores, best = tuple(probabilities(logits).tolist()), int(logits.argmax())
                truncated = any(example.num_cut for example in group)
                results.append(Choice(best, texts[best], scores[best], scores, truncated))
        encode.summarize("predict")
        return results[0] if isinstance(context, str) else results


class ChoiceAdapter(PredictionAdapter):
    fields = ("context", "choices")
    takes_list = True
    ranks = True
    usual_columns = (*fields, *SWAG_NAMES)

    def row_reader(
        self, table: Table, explicit: ColumnNames, learned: ColumnNames, needs_pairs: bool
    ) -> RowReader:
        """Returns a reader of SWAG's layout, or of a context beside a list of choices."""
        if not (explicit.text or explicit.text_pair) and table.find(["choices"]) is None:
            return SwagColumns.find(table).texts
        context = table.require(ColumnRole(["context"], "text_column"), explicit.text)
        choices = table.require(ColumnRole(["choices"], "text_pair_column"), explicit.text_pair)
        read = cells_in(table, [context, choices])
        return lambda cells: _with_choices(*read(cells))

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        contexts, choices = [texts[0] for texts in inputs], [texts[1:] for texts in inputs]
        results = list(map(dataclasses.asdict, self.predictor.predict(contexts, choices)))
        if self.top_k:
            for result, texts in zip(results, choices, strict=True):
                ranked = sorted(enumerate(result["scores"]), key=lambda each: -each[1])
                result["candidates"] = [
                    {"index": index, "text": texts[index], "score": score}
                    for index, score in ranked[: self.top_k]
                ]
        return results

    def readable(self, result: Fields) -> list[str]:
        return [
            f"{each['score']:.3f}  {each['text']}" for each in result.get("candidates", [result])
        ]


def _with_choices(context: str, cell: str) -> list[str]:
    choices = parse_list(cell) or []
    if len(choices) > 1 and all(isinstance(choice, str) for choice in choices):
        return [context, *choices]
    raise InputError('the choices must be a list of at least two texts, as in ["red", "green"].')
