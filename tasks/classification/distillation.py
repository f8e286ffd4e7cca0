"""A classifier's training set, with a teacher's outputs among its targets."""

import numpy as np

from core.errors import InputError, listing, log
from data.batches.examples import Example, TextEncoder
from data.tables.text_columns import ColumnNames
from data.tokenization.tokenizer import Tokenizer
from inference.backend import backend_for
from model_io.trained_model import TrainedModel
from tasks.classification.labels import SINGLE_LABEL, stored_label_set
from tasks.classification.metrics import values_of
from tasks.classification.options import ClassifierOptions
from tasks.classification.predictor import TextClassifier
from tasks.common.distillation import read_texts, set_soft_targets, unlabelled_files
from tasks.common.output_layer import output_order
from tasks.common.task_data import TaskData


def add_teachers_targets(
    teacher: TrainedModel, task: TaskData, options: ClassifierOptions, tokenizer: Tokenizer
) -> list[Example]:
    """Adds the teacher's outputs to the training examples. Returns the unlabelled examples."""
    assert task.train is not None
    order = output_order(teacher.stored, teacher.head, task)
    if task.labels and set(teacher.metadata.labels or ()) != set(task.labels):
        log.info("The teacher's outputs are read as %s.", listing(task.labels))
    num_texts = len(task.train.sources[0].texts)
    if teacher.reads_pairs and num_texts < 2:
        raise InputError("the teacher reads pairs of texts. Pass --text_pair_column.")
    columns = ColumnNames(**task.input_settings.get("columns", {}))
    files = (read_texts(path, options, columns, num_texts) for path in unlabelled_files(options))
    known = dict.fromkeys(tuple(source.texts) for source in task.train.sources)
    new = [texts for file in files for texts in file if texts not in known]

    inputs = list(known | dict.fromkeys(new))
    log.info(f"The teacher reads {len(inputs):,} texts.")
    classifier = TextClassifier(teacher, backend_for(teacher, "auto"))
    logits = classifier.logits(inputs, "The teacher")[:, order]
    by_texts = dict(zip(inputs, logits, strict=True))

    encode = TextEncoder(tokenizer, options.max_seq_length, options.long_text)
    added = [(texts, encode(texts)) for texts in new]
    encode.summarize("The unlabelled texts")
    problem_type = stored_label_set(teacher.metadata).problem_type
    for source, example in zip(task.train.sources, task.train.examples, strict=True):
        share = 1.0 if example.weights is None else example.weights[0]
        _set_targets(example, by_texts[tuple(source.texts)], problem_type, share)
    for texts, windows in added:
        for example in windows:
            _set_targets(example, by_texts[texts], problem_type, 1 / len(windows))
    return [example for _, windows in added for example in windows]


def _set_targets(example: Example, logits: np.ndarray, problem_type: str, share: float) -> None:
    """Sets soft targets. A value, or a label's own probability, is averaged with the truth."""
    if problem_type == SINGLE_LABEL:
        set_soft_targets(example, logits[None], share)
        return
    values = values_of(problem_type, logits)
    example.targets = (values + np.asarray(example.targets)) / 2 if len(example.targets) else values
    example.weights = np.full(len(values), share, np.float32)
