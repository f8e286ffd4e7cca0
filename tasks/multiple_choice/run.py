"""run_swag.py: choosing among endings, as for SWAG in section 4.4 of the paper."""

import os
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from core.errors import listing, log
from core.files import fingerprint_of_items, write_lines
from data.batches.examples import Example, encode_choices
from data.tokenization.tokenizer import Tokenizer
from inference.error_analysis import Baseline, ErrorAnalysis, ExampleResult
from inference.evaluation import Keys, Scores, Split
from model_io.metadata import ModelMetadata
from tasks.common.fine_tuning import FineTuningTask
from tasks.common.held_out import groups_duplicates, hold_out, require_held_out, row_keys
from tasks.common.logits import mean_cross_entropy, probabilities
from tasks.common.split_files import find_file, find_files, optional_files
from tasks.common.task_data import Source, TaskData, TrainingSet
from tasks.multiple_choice import HEAD
from tasks.multiple_choice.options import SwagOptions
from tasks.multiple_choice.swag import ChoiceRow, read_choices
from training.job import run_job


def run(options: SwagOptions) -> Scores:
    return run_job(MultipleChoiceTask(options))


class MultipleChoiceTask(FineTuningTask[SwagOptions]):
    head = HEAD

    def read(self, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
        options = self.options

        def read_rows(path: str, needs_labels: bool) -> list[ChoiceRow]:
            return read_choices(options.text_file(path), needs_labels, options.skip_bad_rows)

        def encode(rows: list[ChoiceRow], name: str) -> list[Example]:
            questions = [(row.context, row.choices) for row in rows]
            return encode_choices(questions, tokenizer, options.max_seq_length, name)

        def context_keys(row: ChoiceRow) -> Keys:
            token_ids = tokenizer.encode(row.context)[: options.max_seq_length]
            return row_keys([row.context], [token_ids])

        dev, test, train = [], [], None
        held_out: list[ChoiceRow] = []
        if options.do_train:
            paths = find_files(options, "train_file")
            rows = [row for path in paths for row in read_rows(path, needs_labels=True)]
            if options.may_hold_out and not optional_files(options, "eval_file"):
                keys = context_keys if groups_duplicates(options, metadata) else None
                rows, held_out = hold_out(
                    rows, options.eval_fraction, lambda row: row.context, keys
                )
                require_held_out(rows, held_out)
            examples, sources = encode(rows, listing(paths)), []
            for example, row in zip(examples, rows, strict=True):
                example.targets = (row.label or 0,)
                sources.append(Source([row.context], _keys(row, example)))
            fingerprint = fingerprint_of_items((r.context, r.choices, r.label) for r in rows)
            train = TrainingSet(examples, fingerprint, len(examples), sources)
        if options.needs_dev:
            name = "the held-out rows" if held_out else find_file(options, "eval_file")
            rows = held_out or read_rows(name, needs_labels=True)
            dev.append(ChoiceSplit(name, rows, encode(rows, name), "eval_{}"))
            dev[0].is_held_out = bool(held_out)
        if options.do_predict:
            rows = read_rows(path := find_file(options, "predict_file"), needs_labels=False)
            test.append(ChoiceSplit(path, rows, encode(rows, path), "test_{}"))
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


class Choice(NamedTuple):
    row: ChoiceRow
    # One for each of its choices.
    logits: np.ndarray


class ChoiceSplit(Split[Choice]):
    def __init__(
        self, name: str, rows: Sequence[ChoiceRow], examples: Sequence[Example], pattern: str
    ) -> None:
        super().__init__(name, examples, pattern, list(map(_keys, rows, examples)))
        self._rows = rows

    def results(self, outputs: Iterator[np.ndarray], metadata: ModelMetadata) -> list[Choice]:
        return [Choice(row, each[:, 0]) for row, each in zip(self._rows, outputs, strict=True)]

    def score(self, results: Sequence[Choice]) -> Scores:
        if any(row.label is None for row in self._rows):
            return {}
        labels, logits = [row.label or 0 for row, _ in results], [each for _, each in results]
        accuracy = statistics.fmean(row.label == each.argmax() for row, each in results)
        return {"accuracy": accuracy, "loss": mean_cross_entropy(logits, labels)}

    def analyze(self, results: Sequence[Choice]) -> ErrorAnalysis:
        def describe(result: Choice) -> ExampleResult:
            row, truth, chosen = result.row, result.row.label or 0, int(result.logits.argmax())
            confidence = float(probabilities(result.logits).max())
            choices = row.choices[truth], row.choices[chosen]
            is_right = truth == chosen
            return ExampleResult(str(row.number), [row.context], *choices, is_right, confidence)

        chance = statistics.fmean(1 / len(row.choices) for row in self._rows)
        baseline = Baseline("accuracy", self.score(results)["accuracy"], "a random choice", chance)
        return ErrorAnalysis(list(map(describe, results)), baseline)

    def write(self, results: Sequence[Choice], folder: str) -> None:
        if self.pattern != "test_{}":
            return
        values, choices = (os.path.join(folder, name) for name in ("test_results.tsv", "SWAG.tsv"))
        write_lines(values, ("\t".join(map(str, probabilities(each))) for _, each in results))
        rows = (f"{index}\t{each.logits.argmax()}" for index, each in enumerate(results))
        write_lines(choices, ["index\tprediction", *rows])
        log.info("Wrote %s and %s.", values, choices)


def _keys(row: ChoiceRow, example: Example) -> Keys:
    return row_keys([row.context, *row.choices], [example.token_ids])
