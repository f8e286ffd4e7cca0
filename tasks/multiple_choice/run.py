"""Choosing how a text goes on: SWAG."""

import functools
import os
from collections.abc import Sequence

import numpy as np

from core.errors import log
from core.files import fingerprint_of_items, write_lines
from data.batches.examples import Example, encode_choices
from data.tokenization.tokenizer import Tokenizer
from modeling.task_models import MultipleChooser
from runtime.backends.inference import Outputs
from runtime.stored.model_card import ModelCard
from tasks.common.fine_tuning import fine_tune
from tasks.common.options import SwagOptions
from tasks.common.split_files import TABLE_NAMES, find_file, find_files
from tasks.common.task_data import (
    Scores,
    Split,
    Task,
    TrainingSet,
    mean_cross_entropy,
    probabilities,
)
from tasks.multiple_choice.swag import ChoiceRow, read_choices


def run(options: SwagOptions) -> Scores:
    return fine_tune(options, "multiple_choice", read_task)


def read_task(options: SwagOptions, tokenizer: Tokenizer, _: ModelCard) -> Task:
    def read(path: str, needs_labels: bool) -> tuple[list[ChoiceRow], list[Example]]:
        rows = read_choices(path, needs_labels, options.skip_bad_rows)
        questions = [(row.context, row.choices) for row in rows]
        return rows, encode_choices(questions, tokenizer, options.max_seq_length, path)

    dev, test, train = [], [], None
    if options.needs_dev:
        path = find_file(options, "eval_file", TABLE_NAMES)
        rows, examples = read(path, needs_labels=True)
        dev.append(Split(path, examples, functools.partial(_score, "eval", rows)))
    if options.do_predict:
        path = find_file(options, "predict_file", TABLE_NAMES)
        rows, examples = read(path, needs_labels=False)
        is_labelled = all(row.label is not None for row in rows)
        score = functools.partial(_score, "test", rows) if is_labelled else None
        test.append(Split(path, examples, score, _write))
    if options.do_train:
        parts = [read(path, True) for path in find_files(options, "train_file", TABLE_NAMES)]
        rows = [row for part, _ in parts for row in part]
        examples = [example for _, part in parts for example in part]
        for example, row in zip(examples, rows, strict=True):
            example.targets = (row.label or 0,)
        train = TrainingSet(examples, fingerprint_of_items(rows), len(examples))
    return Task(
        name="SWAG",
        model_type=MultipleChooser,
        num_outputs=1,
        labels=None,
        main_metric="eval_accuracy",
        input_settings={"max_seq_length": options.max_seq_length},
        train=train,
        dev=dev,
        test=test,
        softmax_axis=0,
    )


def _score(part: str, rows: Sequence[ChoiceRow], outputs: Outputs) -> Scores:
    logits, labels = [output[:, 0] for output in outputs], [row.label or 0 for row in rows]
    return {
        f"{part}_accuracy": float(np.mean(np.equal([each.argmax() for each in logits], labels))),
        f"{part}_loss": mean_cross_entropy(logits, labels),
    }


def _write(outputs: Outputs, folder: str) -> None:
    results, choices = (os.path.join(folder, name) for name in ("test_results.tsv", "SWAG.tsv"))
    write_lines(results, ("\t".join(map(str, probabilities(each[:, 0]))) for each in outputs))
    rows = (f"{index}\t{each.argmax()}" for index, each in enumerate(outputs))
    write_lines(choices, ["index\tprediction", *rows])
    log.info("Wrote %s and %s.", results, choices)
