"""run_swag.py: SWAG's rows as examples to train on and to choose for."""

import functools

from core.files import fingerprint_of_items
from data.batches.examples import Example, encode_choices
from data.tokenization.tokenizer import Tokenizer
from runtime.evaluation import Scores, Split
from runtime.stored.model_card import ModelCard
from tasks.common.fine_tuning import fine_tune
from tasks.common.split_files import TABLE_NAMES, find_file, find_files
from tasks.common.task_data import TaskData, TrainingSet
from tasks.multiple_choice import HEAD
from tasks.multiple_choice.options import SwagOptions
from tasks.multiple_choice.outputs import score_choices, write_choices
from tasks.multiple_choice.swag import ChoiceRow, read_choices


def run(options: SwagOptions) -> Scores:
    return fine_tune(options, HEAD, read_task)


def read_task(options: SwagOptions, tokenizer: Tokenizer, _: ModelCard) -> TaskData:
    def read(path: str, needs_labels: bool) -> tuple[list[ChoiceRow], list[Example]]:
        rows = read_choices(options.text_file(path), needs_labels, options.skip_bad_rows)
        questions = [(row.context, row.choices) for row in rows]
        return rows, encode_choices(questions, tokenizer, options.max_seq_length, path)

    dev, test, train = [], [], None
    if options.needs_dev:
        path = find_file(options, "eval_file", TABLE_NAMES)
        rows, examples = read(path, needs_labels=True)
        dev.append(Split(path, examples, functools.partial(score_choices, "eval", rows)))
    if options.do_predict:
        path = find_file(options, "predict_file", TABLE_NAMES)
        rows, examples = read(path, needs_labels=False)
        is_labelled = all(row.label is not None for row in rows)
        score = functools.partial(score_choices, "test", rows) if is_labelled else None
        test.append(Split(path, examples, score, write_choices))
    if options.do_train:
        parts = [read(path, True) for path in find_files(options, "train_file", TABLE_NAMES)]
        rows = [row for part, _ in parts for row in part]
        examples = [example for _, part in parts for example in part]
        for example, row in zip(examples, rows, strict=True):
            example.targets = (row.label or 0,)
        train = TrainingSet(examples, fingerprint_of_items(rows), len(examples))
    return TaskData(
        name="SWAG",
        num_outputs=1,
        labels=None,
        main_metric="eval_accuracy",
        input_settings={"max_seq_length": options.max_seq_length},
        train=train,
        dev=dev,
        test=test,
        softmax_axis=0,
    )
