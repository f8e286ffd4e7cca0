"""What a table's labels are, and the target that each cell stands for."""

import dataclasses
import functools
import json
import re
import unicodedata
from collections.abc import Sequence

from core.errors import InputError, listing
from data.tables.numbers import parse_number
from runtime.stored.model_card import ModelCard

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label", "multi_label", "regression"
SEPARATORS = "|;,"

# A class's index, a value, or a 0 or 1 for each label.
Target = tuple[float, ...]

_YES_OR_NO = {"1": 1, "true": 1, "yes": 1, "x": 1, "0": 0, "false": 0, "no": 0, "": 0}
# A spreadsheet or pandas may save the class 2 as 2.0.
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")


def tidy(cell: str) -> str:
    label = unicodedata.normalize("NFC", " ".join(cell.replace("\u200b", "").split()))
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(label)) else label


def loosely(label: str) -> str:
    """The same for spellings that differ in case, in the width of letters or by a full stop."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def as_list(cell: str) -> list[str] | None:
    """The items of a cell such as ["a", "b"], also as pandas writes it: ['a', 'b']."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    for text in (cell, cell.replace("'", '"')):
        try:
            return [str(item) for item in json.loads(text)]
        except (ValueError, RecursionError):
            continue
    return None


def split_labels(cell: str, separator: str | None) -> list[str]:
    items = as_list(cell.strip())
    if items is None:
        items = cell.split(separator) if separator else [cell]
    return list(filter(None, map(tidy, items)))


@dataclasses.dataclass(frozen=True)
class LabelSet:
    problem_type: str
    # In the order of the model's outputs. A regression has none.
    labels: tuple[str, ...] = ()
    separator: str | None = None

    def target(self, cells: Sequence[str], columns: Sequence[str], mark: str) -> Target:
        """The target of a row's label cells. An InputError says what is wrong with them."""
        if len(cells) > 1:
            named = [name for name, cell in zip(columns, cells, strict=True) if _is_yes(name, cell)]
        elif self.problem_type == MULTI_LABEL:
            named = split_labels(cells[0], self.separator)
        elif not tidy(cells[0]):
            raise InputError("the label is empty.")
        elif self.problem_type == SINGLE_LABEL:
            return (self.index(tidy(cells[0])),)
        elif (value := parse_number(cells[0], mark)) is None or abs(value) > 1e30:
            raise InputError(f"{cells[0]!r} is not a number such as 3{mark}8.")
        else:
            return (value,)
        chosen = set(map(self.index, named))
        return tuple(float(index in chosen) for index in range(len(self.labels)))

    def index(self, label: str) -> int:
        index = self._indices.get(label, self._indices.get(loosely(label)))
        if index is None:
            raise InputError(
                f"label {label!r} is not one of the model's ({listing(self.labels, 12)}); "
                "--labels lists them all when training."
            )
        return index

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        """A cell in another spelling matches too, unless that tells two labels apart."""
        exact = {label: index for index, label in enumerate(self.labels)}
        folded = {loosely(label): index for label, index in exact.items()}
        return folded | exact if len(folded) == len(exact) else exact


def _is_yes(column: str, cell: str) -> bool:
    answer = _YES_OR_NO.get(tidy(cell).casefold())
    if answer is None:
        raise InputError(f"the column {column!r} holds {cell!r}, where 0 or 1 is needed.")
    return bool(answer)


def stored_label_set(card: ModelCard) -> LabelSet:
    """The labels of a trained classifier."""
    if not card.labels:
        return LabelSet(REGRESSION)
    if card.head_settings.get("multi_label"):
        return LabelSet(MULTI_LABEL, card.labels, card.input_settings.get("label_separator") or "|")
    return LabelSet(SINGLE_LABEL, card.labels)
