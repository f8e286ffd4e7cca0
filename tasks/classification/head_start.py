"""--fit_head: training starts from an output layer that already fits the encoder's vectors."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from core.errors import InputError, log
from data.batches.order import shuffled
from inference.backend import Outputs
from inference.error_analysis import ErrorAnalysis
from tasks.classification.error_analysis import error_analysis
from tasks.classification.fitted_head import (
    FittedHead,
    fit_and_cross_validate,
    fit_head,
    fit_head_by_label,
)
from tasks.classification.labels import SINGLE_LABEL, LabelSet
from tasks.common.task_data import TaskData

# More rows take longer, and the training after it makes up for them.
_MAX_ROWS = 4000
_MAX_LABELS = 2000


def with_fitted_head(task: TaskData) -> TaskData:
    if not task.labels or len(task.labels) > _MAX_LABELS:
        raise InputError(f"--fit_head needs labels, and at most {_MAX_LABELS:,} of them.")
    return dataclasses.replace(task, start_head=_start_head)


def _start_head(task: TaskData, network: Any, run: Callable[..., Outputs]) -> ErrorAnalysis | None:
    """For one label a row without a dev set, it returns the findings of cross-validation."""
    assert task.train is not None and task.labels
    indices = np.sort(shuffled(len(task.train.examples), 0)[:_MAX_ROWS]).tolist()
    examples = [task.train.examples[index] for index in indices]
    log.info(f"Fitting the output layer on the frozen vectors of {len(examples):,} examples.")
    vectors = np.concatenate(run(examples, network.pooled)).astype(float)
    if task.head_settings.get("multi_label"):
        _assign(network, fit_head_by_label(vectors, np.array([each.targets for each in examples])))
        return None
    texts = [tuple(task.train.sources[index]) for index in indices]
    classes = np.array([example.targets[0] for example in examples], int)
    numbers = {text: number for number, text in enumerate(texts)}
    groups = np.array([numbers[text] for text in texts])
    fit = fit_head if task.dev else functools.partial(fit_and_cross_validate, groups=groups)
    head = fit(vectors, classes, num_classes=task.num_outputs)
    _assign(network, head)
    if head.held_out_logits is None:
        return None
    names, targets = [str(index + 1) for index in indices], classes[:, None].tolist()
    label_set = LabelSet(SINGLE_LABEL, task.labels)
    analysis = error_analysis(label_set, names, texts, targets, head.held_out_logits)
    log.info("In cross-validation its accuracy is %.4f.", analysis.baseline.score)
    return analysis._replace(method="rows in cross-validation, before fine-tuning")


def _assign(network: Any, head: FittedHead) -> None:
    network.head.kernel.assign(head.kernel.astype(np.float32))
    network.head.bias.assign(head.bias.astype(np.float32))
