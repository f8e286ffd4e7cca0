"""run_swag.py: SWAG's rows as examples to train on and to choose for."""

from functools import partial

from core.errors import listing
from core.files import fingerprint_of_items
from data.batches.examples import Example, encode_choices
from data.tokenization.tokenizer import Tokenizer
from inference.evaluation import Scores, Split
from model_io.metadata import ModelMetadata
from tasks.common.fine_tuning import fine_tune
from tasks.common.held_out import hold_out
from tasks.common.split_files import TABLE_NAMES, find_file, find_files, optional_files
from tasks.common.task_data import TaskData, TrainingSet
from tasks.multiple_choice import HEAD
from tasks.multiple_choice.options import SwagOptions
from tasks.multiple_choice.outputs import error_analysis, score_choices, write_choices
from tasks.multiple_choice.swag import ChoiceRow, read_choices


def run(options: SwagOptions) -> Scores:
    return fine_tune(options, HEAD, read_task)


def read_task(options: SwagOptions, tokenizer: Tokenizer, _: ModelMetadata) -> TaskData:
    def read(path: str, needs_labels: bool) -> list[ChoiceRow]:
        return read_choices(options.text_file(path), needs_labels, options.skip_bad_rows)

    def encode(rows: list[ChoiceRow], name: str) -> list[Example]:
        questions = [(row.context, row.choices) for row in rows]
        return encode_choices(questions, tokenizer, options.max_seq_length, name)

    dev, test, train = [], [], None
    held_out: list[ChoiceRow] = []
    if options.do_train:
        paths = find_files(options, "train_file", TABLE_NAMES)
        rows = [row for path in paths for row in read(path, needs_labels=True)]
        if options.may_hold_out and not optional_files(options, "eval_file", TABLE_NAMES):
            rows, held_out = hold_out(rows, options.eval_fraction, lambda row: row.context)
        examples = encode(rows, listing(paths))
        for example, row in zip(examples, rows, strict=True):
            example.targets = (row.label or 0,)
        texts = [[row.context] for row in rows]
        train = TrainingSet(examples, fingerprint_of_items(rows), len(examples), sources=texts)
    if options.needs_dev:
        name = "the held-out rows" if held_out else find_file(options, "eval_file", TABLE_NAMES)
        rows = options.dev_rows(held_out or read(name, needs_labels=True))
        scorer, analysis = partial(score_choices, "eval", rows), partial(error_analysis, rows)
        dev.append(Split(name, encode(rows, name), scorer, analysis=analysis))
    if options.do_predict:
        path = find_file(options, "predict_file", TABLE_NAMES)
        rows = read(path, needs_labels=False)
        is_labelled = all(row.label is not None for row in rows)
        score = partial(score_choices, "test", rows) if is_labelled else None
        test.append(Split(path, encode(rows, path), score, write_choices))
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
