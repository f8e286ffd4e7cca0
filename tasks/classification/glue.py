"""GLUE (section 4.1 of the paper) and XNLI: classifying or scoring a text or a pair."""

import os
from collections.abc import Mapping, Sequence

from core import filesystem
from core.errors import log
from core.files import fingerprint_of_items, write_lines
from core.text import TextFile
from data.batches.examples import encode_texts
from data.tokenization.tokenizer import Tokenizer
from model_io.metadata import ModelMetadata
from tasks.classification.glue_files import GlueFile, GlueTask, glue_task, read_rows
from tasks.classification.labelled_rows import LabelledRow
from tasks.classification.labels import REGRESSION, SINGLE_LABEL, LabelSet
from tasks.classification.options import ClassifierOptions
from tasks.classification.outputs import Prediction, RowSplit, keys_of
from tasks.common.task_data import Source, TaskData, TrainingSet


class GlueSplit(RowSplit):
    """One of a task's files. Its `suffix` tells it from the others, as MNLI's "_mismatched"."""

    def __init__(self, path: str, rows: Sequence[LabelledRow], glue: GlueTask, suffix: str) -> None:
        label_set = LabelSet(SINGLE_LABEL if glue.labels else REGRESSION, glue.labels)
        super().__init__(path, rows, label_set, "eval_{}" + suffix)
        self._glue, self._suffix, self.metric_names = glue, suffix, glue.metrics
        self.keeps_logits = self._is_test = not rows[0].target

    def write(self, results: Sequence[Prediction], folder: str) -> None:
        """Writes the original's file of probabilities, and one as the GLUE server takes it."""
        if not self._is_test:
            return
        glue, values = self._glue, list(map(self.values, results))
        if glue.labels:
            answers = [glue.labels[row.argmax()] for row in values]
        else:
            answers = [f"{row[0]:.3f}" for row in values]
        # The diagnostic set is predicted in MNLI's folder, beside MNLI's own results.
        path = os.path.join(folder, f"test_results{self._suffix if glue.train else '_ax'}.tsv")
        write_lines(path, ("\t".join(map(str, row)) for row in values))
        predictions = os.path.join(folder, glue.predictions_file(self._suffix))
        rows = (f"{index}\t{answer}" for index, answer in enumerate(answers))
        write_lines(predictions, ["index\tprediction", *rows])
        log.info("Wrote %s and %s.", path, predictions)


def read_task(options: ClassifierOptions, tokenizer: Tokenizer, _: ModelMetadata) -> TaskData:
    glue = glue_task(options.task_name or "")
    folder, language = options.data_dir or "", options.xnli_language

    def read(file: GlueFile) -> list[LabelledRow]:
        path = file.path_in(folder, language)
        source = TextFile(path, options.encoding)
        found = read_rows(source, file, glue.labels, language, options.skip_bad_rows)
        texts = (row.texts for row in found)
        examples = encode_texts(texts, tokenizer, options.max_seq_length, path)
        rows = []
        for row, example in zip(found, examples, strict=True):
            example.targets = target = () if row.target is None else (row.target,)
            rows.append(LabelledRow(row.line, [example], 0, (), target, row.texts, row.line))
        return rows

    def splits(files: Mapping[str, GlueFile]) -> list[GlueSplit]:
        found = []
        for suffix, file in files.items():
            path = file.path_in(folder, language)
            # The original reads MNLI's matched files alone.
            if suffix and not filesystem.exists(path):
                log.info("There is no %s, so it is left out.", path)
            else:
                found.append(GlueSplit(path, read(file), glue, suffix))
        return found

    dev = splits(glue.dev) if options.needs_dev else []
    test = splits(glue.test) if options.do_predict else []
    train = None
    if options.do_train and glue.train:
        rows = read(glue.train)
        fingerprint = fingerprint_of_items((row.texts, row.target[0]) for row in rows)
        sources = [Source(row.texts, keys_of(row), row.number) for row in rows]
        train = TrainingSet([row.examples[0] for row in rows], fingerprint, len(rows), sources)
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
    )
