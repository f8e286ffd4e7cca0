"""--fit_head: training starts from an output layer that already fits the encoder's vectors."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from core.errors import InputError, log
from data.batches.order import shuffled
from runtime.backends import Outputs
from runtime.report.findings import Findings
from tasks.classification.findings import findings_of
from tasks.classification.fitted_head import fit_and_cross_validate, fit_head
from tasks.classification.labels import SINGLE_LABEL, LabelSet
from tasks.common.task_data import TaskData

# More rows take longer, and the training after it makes up for them.
_MOST_ROWS = 4000
_MOST_LABELS = 2000


def with_fitted_head(task: TaskData) -> TaskData:
    if not task.labels or task.head_settings or len(task.labels) > _MOST_LABELS:
        raise InputError(f"--fit_head needs one label a row, of at most {_MOST_LABELS:,}.")
    return dataclasses.replace(task, start_head=_start_head)


def _start_head(task: TaskData, network: Any, run: Callable[..., Outputs]) -> Findings | None:
    """Without a dev set, it returns the findings of cross-validation."""
    assert task.train is not None and task.labels
    indices = np.sort(shuffled(len(task.train.examples), 0)[:_MOST_ROWS]).tolist()
    examples = [task.train.examples[index] for index in indices]
    texts = [tuple(task.train.sources[index]) for index in indices]
    classes = np.array([example.targets[0] for example in examples], int)
    log.info(f"Fitting the output layer on the frozen vectors of {len(examples):,} examples.")
    vectors = np.concatenate(run(examples, network.pooled)).astype(float)
    numbers = {text: number for number, text in enumerate(texts)}
    groups = np.array([numbers[text] for text in texts])
    fit = fit_head if task.dev else functools.partial(fit_and_cross_validate, groups=groups)
    head = fit(vectors, classes, num_classes=task.num_outputs)
    network.head.kernel.assign(head.kernel.astype(np.float32))
    network.head.bias.assign(head.bias.astype(np.float32))
    if head.held_out_logits is None:
        return None
    names, targets = [str(index + 1) for index in indices], classes[:, None].tolist()
    label_set = LabelSet(SINGLE_LABEL, task.labels)
    findings = findings_of(label_set, names, texts, targets, head.held_out_logits)
    log.info("In cross-validation its accuracy is %.4f.", findings.baseline.score)
    return findings._replace(method="rows in cross-validation, before fine-tuning")
