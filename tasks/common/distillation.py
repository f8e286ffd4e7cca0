"""What distilling a classifier and a tagger have in common."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from core.errors import BadRows, InputError, log
from core.files import expand_globs, fingerprint_of_items
from core.lazy_import import import_by_name
from core.shared_options import TextOptions
from data.batches.examples import PART_SEPARATOR, Example
from data.tables.table import first_lines, is_json, is_table
from data.tables.text_columns import ColumnNames, TextTable
from model_io.stored_model import open_model
from model_io.task_spec import TaskSpec
from model_io.trained_model import TrainedModel
from tasks import heads
from tasks.common.options import TeacherOptions
from tasks.common.task_data import TaskData, TrainingSet

NO_LABEL = -1


def open_teacher(options: TeacherOptions, head: TaskSpec) -> TrainedModel | None:
    if not (options.teacher and options.do_train):
        return None
    stored = open_model(options.teacher, heads())
    if stored.head_among(heads()) != head:
        raise InputError(f"--teacher={stored.name} is not a model that {head.script} trained.")
    return TrainedModel.of(stored, head)


def unlabelled_files(options: TeacherOptions) -> list[str]:
    return (
        expand_globs(options.unlabelled_file, "unlabelled_file") if options.unlabelled_file else []
    )


def read_texts(
    path: str, options: TextOptions, columns: ColumnNames, num_texts: int
) -> Iterator[tuple[str, ...]]:
    """Each line's or row's text, or pair. Any labels are passed over."""
    file = options.text_file(path)
    if is_table(path) or any(is_json(path, line) for _, line in first_lines(file)[:1]):
        source = TextTable.open(file, ColumnNames(header=columns.header), columns)
        cells = source.table.rows(BadRows(path, None))
        rows = ((line, [row[n] for n in source.text_columns[:num_texts]]) for line, row in cells)
    else:
        lines = enumerate(file.lines(), 1)
        rows = ((line, text.split(PART_SEPARATOR, num_texts - 1)) for line, text in lines)
    for line, texts in rows:
        if len(filled := tuple(filter(None, map(str.strip, texts)))) == num_texts:
            yield filled
        elif filled:
            raise InputError(
                f"{path}, line {line}: the model reads pairs, in two columns or with"
                f"{PART_SEPARATOR}between them."
            )


def add_soft_targets(example: Example, logits: np.ndarray, share: float = 1.0) -> None:
    """Adds the targets that modeling/distillation.py reads: `logits`, a row an output position."""
    labels = example.targets if len(example.targets) else [NO_LABEL] * len(logits)
    example.targets = np.column_stack([labels, logits]).astype(np.float32).ravel()
    example.weights = _weights(*logits.shape, share)


@functools.cache
def _weights(num_reads: int, num_outputs: int, share: float) -> np.ndarray:
    return np.tile(np.array([share] + [0] * num_outputs, np.float32), num_reads)


def taught_task(
    task: TaskData,
    added: Sequence[Example],
    teacher: TrainedModel,
    options: TeacherOptions,
    network: str | None,
) -> TaskData:
    """The task with the unlabelled examples too, for a student `network` if it needs one."""
    assert task.train is not None
    log.info(
        f"Learning from the teacher on {len(task.train.examples):,} labelled examples and "
        f"{len(added):,} unlabelled ones."
    )
    lesson = [task.train.fingerprint, teacher.stored.weights.fingerprint(), options.temperature]
    fingerprint = fingerprint_of_items([*lesson, *(each.token_ids.tolist() for each in added)])
    examples = [*task.train.examples, *added]
    student = network and functools.partial(
        import_by_name(network), temperature=options.temperature
    )
    train = TrainingSet(examples, fingerprint, len(examples))
    return dataclasses.replace(task, train=train, network=student or None)
