"""Classifying a text or a pair of texts, or scoring it: GLUE and XNLI."""

import functools
import os
from collections.abc import Callable, Mapping

import numpy as np

from core import filesystem
from core.errors import log
from core.files import fingerprint_of_items, write_lines
from core.text import TextFile
from data.batches.examples import Example, encode_texts
from data.tokenization.tokenizer import Tokenizer
from inference.backend import Outputs
from inference.error_analysis import ErrorAnalysis
from inference.evaluation import Scores, Split
from model_io.metadata import ModelMetadata
from tasks.classification.error_analysis import error_analysis
from tasks.classification.glue_files import GlueFile, GlueTask, Row, glue_task, read_rows
from tasks.classification.labels import REGRESSION, SINGLE_LABEL, LabelSet
from tasks.classification.metrics import label_scores
from tasks.classification.options import ClassifierOptions
from tasks.common.calibration import Rescaling, fit_temperature
from tasks.common.logits import probabilities
from tasks.common.task_data import TaskData, TrainingSet


def read_task(options: ClassifierOptions, tokenizer: Tokenizer, _: ModelMetadata) -> TaskData:
    glue = glue_task(options.task_name or "")

    def read(file: GlueFile) -> tuple[str, list[Row], list[Example]]:
        path = file.path_in(options.data_dir or "", options.xnli_language)
        rows = read_rows(
            TextFile(path, options.encoding),
            file,
            glue.labels,
            options.xnli_language,
            options.skip_bad_rows,
        )
        texts = (row.texts for row in rows)
        examples = encode_texts(texts, tokenizer, options.max_seq_length, path)
        return path, rows, examples

    dev, test, train, calibrate = [], [], None, None
    for suffix, file in _present(glue.dev, options).items() if options.needs_dev else ():
        path, rows, examples = read(file)
        rows, examples = options.dev_rows(rows), options.dev_rows(examples)
        targets = np.array([row.target for row in rows])
        score = functools.partial(_score, glue, suffix, targets)
        dev.append(Split(path, examples, score, analysis=functools.partial(_findings, glue, rows)))
        if options.calibrate and glue.labels and not suffix:
            calibrate = functools.partial(_calibrate, examples, targets)
    for suffix, file in _present(glue.test, options).items() if options.do_predict else ():
        path, _rows, examples = read(file)
        test.append(Split(path, examples, write=functools.partial(_write, glue, suffix)))
    if options.do_train and glue.train:
        _path, rows, examples = read(glue.train)
        for example, row in zip(examples, rows, strict=True):
            example.targets = (row.target or 0,)
        texts = [row.texts for row in rows]
        train = TrainingSet(examples, fingerprint_of_items(rows), len(examples), sources=texts)
    return TaskData(
        name=glue.name,
        num_outputs=len(glue.labels) or 1,
        labels=glue.labels or None,
        main_metric=f"eval_{glue.metrics[0]}",
        input_settings={"max_seq_length": options.max_seq_length},
        train=train,
        dev=dev,
        test=test,
        softmax_axis=-1 if glue.labels else None,
        calibrate=calibrate,
    )


def _present(files: Mapping[str, GlueFile], options: ClassifierOptions) -> dict[str, GlueFile]:
    """The original reads MNLI's matched files alone, so the others may be absent."""
    present = {}
    for suffix, file in files.items():
        path = file.path_in(options.data_dir or "", options.xnli_language)
        if suffix and not filesystem.exists(path):
            log.info("There is no %s, so it is left out.", path)
        else:
            present[suffix] = file
    return present


def _score(glue: GlueTask, suffix: str, targets: np.ndarray, outputs: Outputs) -> Scores:
    problem = SINGLE_LABEL if glue.labels else REGRESSION
    scores = label_scores(problem, glue.metrics, targets, np.concatenate(outputs))
    return {f"eval_{name}{suffix}": value for name, value in scores.items()}


def _findings(glue: GlueTask, rows: list[Row], outputs: Outputs) -> ErrorAnalysis:
    label_set = LabelSet(SINGLE_LABEL if glue.labels else REGRESSION, glue.labels)
    numbers, targets = map(str, range(1, len(rows) + 1)), [(row.target or 0,) for row in rows]
    texts = (row.texts for row in rows)
    return error_analysis(label_set, numbers, texts, targets, np.concatenate(outputs))


def _calibrate(
    examples: list[Example], targets: np.ndarray, run: Callable[..., Outputs]
) -> Rescaling:
    return fit_temperature(np.concatenate(run(examples)), targets.astype(int))


def _write(glue: GlueTask, suffix: str, outputs: Outputs, folder: str) -> None:
    """The original's file of probabilities, and one of labels as the GLUE server takes them."""
    logits = np.concatenate(outputs)
    if glue.labels:
        values = probabilities(logits)
        answers = [glue.labels[index] for index in logits.argmax(axis=1)]
    else:
        values = logits
        answers = [f"{score:.3f}" for score in logits[:, 0]]
    # The diagnostic set is predicted in MNLI's folder, beside MNLI's own results.
    results = os.path.join(folder, f"test_results{suffix if glue.train else '_ax'}.tsv")
    write_lines(results, ("\t".join(map(str, row)) for row in values))
    predictions = os.path.join(folder, glue.predictions_file(suffix))
    rows = (f"{index}\t{answer}" for index, answer in enumerate(answers))
    write_lines(predictions, ["index\tprediction", *rows])
    log.info("Wrote %s and %s.", results, predictions)
