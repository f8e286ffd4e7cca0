"""Knowledge distillation (Hinton et al., 2015): what a classifier and a tagger share of it."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from core.errors import BadRows, InputError, log
from core.files import expand_globs, fingerprint_of_items
from core.lazy_import import import_by_name
from core.shared_options import TextOptions
from data.batches.examples import PART_SEPARATOR, Example
from data.tables.inputs import open_inputs
from data.tables.text_columns import USUAL_TEXT_NAMES, ColumnNames, TextTable
from data.tokenization.tokenizer import Tokenizer
from model_io.model_spec import ModelSpec
from model_io.stored_model import open_model
from model_io.trained_model import TrainedModel
from tasks import heads
from tasks.common.fine_tuning import FineTuningTask
from tasks.common.options import LabelOptions
from tasks.common.task_data import TaskData

NO_LABEL = -1
OptionsT = TypeVar("OptionsT", bound=LabelOptions)


class StudentTask(FineTuningTask[OptionsT]):
    """A task that can learn from a --teacher's outputs as well as from labels."""

    @functools.cached_property
    def teacher(self) -> TrainedModel | None:
        if not (self.options.teacher and self.options.do_train):
            return None
        stored = open_model(self.options.teacher, heads()).as_regression()
        if stored.head_among(heads()) != self.head:
            script = self.head.script
            raise InputError(f"--teacher={stored.name} is not a model that {script} trained.")
        return TrainedModel.of(stored, self.head)

    @abc.abstractmethod
    def add_soft_targets(self, teacher: TrainedModel, tokenizer: Tokenizer) -> list[Example]:
        """Adds the teacher's outputs to the training examples. Returns the unlabelled examples."""

    @abc.abstractmethod
    def student_network(self, teacher: TrainedModel) -> str | None:
        """Names the network that has the distillation loss, unless the head's own will do."""

    def data_to_train_on(self, spec: ModelSpec) -> TaskData:
        if self.teacher and (train := self.data.train):
            added = self.add_soft_targets(self.teacher, spec.tokenizer)
            log.info(
                f"Learning from the teacher on {len(train.examples):,} labelled examples and "
                f"{len(added):,} unlabelled ones."
            )
            weights = self.teacher.stored.weights
            content = [self.options.temperature, *(each.token_ids.tolist() for each in added)]
            new, old = (
                fingerprint_of_items([train.fingerprint, of_weights, *content])
                for of_weights in (weights.fingerprint(), weights.old_fingerprint())
            )
            examples = [*train.examples, *added]
            train = dataclasses.replace(
                train,
                examples=examples,
                epoch_size=len(examples),
                fingerprint=new,
                old_fingerprint=old,
            )
            self.data = dataclasses.replace(self.data, train=train)
        return super().data_to_train_on(spec)

    def network(self) -> Callable[..., Any]:
        if self.teacher and (name := self.student_network(self.teacher)):
            return functools.partial(import_by_name(name), temperature=self.options.temperature)
        return super().network()


def unlabelled_files(options: LabelOptions) -> list[str]:
    return (
        expand_globs(options.unlabelled_file, "unlabelled_file") if options.unlabelled_file else []
    )


def read_texts(
    path: str, options: TextOptions, columns: ColumnNames, num_texts: int
) -> Iterator[tuple[str, ...]]:
    """Yields each line's or row's text, or pair. Any labels are passed over."""
    names = [columns.text or "text"]
    if columns.text_pair or num_texts > 1:
        names.append(columns.text_pair or "text_pair")
    expected = [*columns.listed(), *USUAL_TEXT_NAMES]
    table = open_inputs(options.text_file(path), expected, ColumnNames(), names)
    source = TextTable.find(table, ColumnNames(), columns)
    for line, cells in source.table.rows(BadRows(path, None)):
        texts = (cells[column] for column in source.text_columns[:num_texts])
        if len(filled := tuple(filter(None, map(str.strip, texts)))) == num_texts:
            yield filled
        elif filled:
            raise InputError(
                f"{path}, line {line}: the model reads pairs, in two columns or with"
                f"{PART_SEPARATOR}between them."
            )


def set_soft_targets(example: Example, logits: np.ndarray, share: float = 1.0) -> None:
    """Adds the targets that modeling/distillation.py reads: `logits`, a row an output position."""
    labels = example.targets if len(example.targets) else [NO_LABEL] * len(logits)
    example.targets = np.column_stack([labels, logits]).astype(np.float32).ravel()
    example.weights = _weights(*logits.shape, share)


@functools.cache
def _weights(num_positions: int, num_outputs: int, share: float) -> np.ndarray:
    return np.tile(np.array([share] + [0] * num_outputs, np.float32), num_positions)
