"""Classifying or scoring the texts in a user's own table."""

import dataclasses
import functools
import os
from collections.abc import Sequence, Set
from typing import cast

import numpy as np

from core.comma_lists import split_list
from core.errors import BadRows, InputError, listing, log
from data.batches.examples import TextEncoder
from data.tables.cells import as_cell
from data.tables.text_columns import ColumnNames, TextTable
from data.tokenization.normalized import NormalizingTokenizer
from data.tokenization.tokenizer import Tokenizer
from model_io.metadata import HeadSettings, InputSettings, ModelMetadata
from tasks.classification.class_weights import label_counts, label_weights, log_odds, target_weights
from tasks.classification.label_inference import infer_label_set
from tasks.classification.labelled_rows import (
    LabelledRow,
    check_first_row,
    fingerprint_of_rows,
    read_rows,
    strata_of,
    usable_rows,
    with_targets,
)
from tasks.classification.labels import (
    DEFAULT_SEPARATOR,
    MULTI_LABEL,
    REGRESSION,
    SINGLE_LABEL,
    LabelSet,
    Target,
    fold,
    hold_names,
    label_list,
    names_in,
    split_labels,
    stored_label_set,
    tidy,
)
from tasks.classification.options import ClassifierOptions
from tasks.classification.outputs import METRICS, PREDICTIONS_FILE, PredictSplit, RowSplit, keys_of
from tasks.common.held_out import groups_duplicates, hold_out, require_held_out
from tasks.common.split_files import find_file, find_files, optional_files
from tasks.common.task_data import Source, TaskData, TrainingSet

Rows = list[LabelledRow]


def read_task(
    options: ClassifierOptions,
    tokenizer: Tokenizer,
    metadata: ModelMetadata,
    seen: Set[int] = frozenset(),
    scores_unknown_labels: bool = False,
) -> TaskData:
    """Reads the user's tables. In training, the metadata is the teacher's if there is one.

    `seen` has the keys of the rows that the model has learned already.
    """
    reader = _Reader(options, tokenizer, metadata)
    eval_files = optional_files(options, "eval_file")
    train: Rows = []
    dev, test = [], []
    held_out: Rows = []
    out_of_scope: Rows = []
    # A run that version 0.1 began keeps its split, and its form of fingerprint.
    is_old_run = not groups_duplicates(options, metadata)
    if options.do_train or (options.needs_dev and not eval_files):
        train = reader.labelled(find_files(options, "train_file"))
        train, out_of_scope = _by_scope(train, reader.label_set)
        if not eval_files:
            train, held_out = _hold_out(train, reader.label_set, options, metadata, seen)
    if held_out or (eval_files and (options.do_train or options.needs_dev)):
        rows = (held_out or reader.labelled(eval_files, scores_unknown_labels)) + out_of_scope
        dev.append(RowSplit(listing(eval_files) or "the held-out rows", rows, reader.label_set))
        dev[0].is_held_out = bool(held_out)
        if out_of_scope:
            log.info(f"{len(out_of_scope):,} training rows are out of scope, and join the dev set.")
    if options.chooses_min_confidence:
        _prepare_to_choose(dev, options)
    if options.do_predict:
        test.append(reader.to_predict(find_file(options, "predict_file")))

    label_set = reader.label_set
    return TaskData(
        name=label_set.problem_type,
        num_outputs=len(label_set.labels) or 1,
        labels=label_set.labels or None,
        main_metric=f"eval_{METRICS[label_set.problem_type][0]}",
        input_settings={
            "max_seq_length": options.max_seq_length,
            "long_text": options.long_text,
            "eval_fraction": options.eval_fraction,
            "label_separator": label_set.separator,
            "columns": dataclasses.asdict(reader.learned or ColumnNames()),
            "held_out": fingerprint_of_rows(held_out, is_old_run),
        },
        output_settings=_output_settings(options),
        train=_training_set(train, label_set, options, is_old_run) if options.do_train else None,
        dev=dev,
        test=test,
        softmax_axis=-1 if label_set.problem_type == SINGLE_LABEL else None,
        head_settings=_head_settings(label_set, train) if options.do_train else {},
        start_bias=None if options.class_weights else _start_bias(label_set, train),
    )


class _Reader:
    """The first file, or the trained model, settles the columns and labels for the others."""

    def __init__(
        self, options: ClassifierOptions, tokenizer: Tokenizer, metadata: ModelMetadata
    ) -> None:
        self._options = options
        self._encoder = TextEncoder(
            NormalizingTokenizer(tokenizer), options.max_seq_length, options.long_text
        )
        self._explicit = ColumnNames(
            options.text_column,
            options.text_pair_column,
            options.label_column,
            options.column_names,
        )
        columns = metadata.input_settings.get("columns")
        self.learned = ColumnNames(**columns) if columns else None
        self._label_set = None
        if not options.do_train or options.teacher:
            labels = tuple(split_list(options.labels or "")) or metadata.labels
            stored = stored_label_set(dataclasses.replace(metadata, labels=labels))
            self._label_set = _abstaining(stored, options)

    @property
    def label_set(self) -> LabelSet:
        assert self._label_set is not None
        return self._label_set

    def labelled(self, paths: Sequence[str], keeps_unknown_labels: bool = False) -> Rows:
        files = []
        for path in paths:
            source = self._open(path)
            source.require_labels(self._explicit)
            self.learned = self.learned or source.names
            bad_rows = BadRows(path, self._options.skip_bad_rows)
            rows = read_rows(source, self._encoder, bad_rows)
            rows = usable_rows(rows, path, self._options.missing_labels, bad_rows)
            files.append((source, rows, bad_rows))
        if self._label_set is None:
            self._label_set = _abstaining(self._infer([file[:2] for file in files]), self._options)
            for source, rows, _ in files:
                if not (source.table.has_header or self._options.labels):
                    check_first_row(rows, source.table.path, self._label_set)
        elif keeps_unknown_labels and self._label_set.problem_type == SINGLE_LABEL:
            cells = (row.cells[0] for _, rows, _ in files for row in rows)
            self._label_set = self._label_set.with_unknown_labels(cells)
        return [
            row
            for source, rows, bad_rows in files
            for row in with_targets(rows, source, self.label_set, self._options, bad_rows)
        ]

    def to_predict(self, path: str) -> PredictSplit:
        source = self._open(path)
        rows = read_rows(source, self._encoder, BadRows(path, None), needs_text=False)
        if empty := [row.line for row in rows if not row.examples]:
            log.warning("%s: no text, so no prediction, on lines %s.", path, listing(empty))
        self._set_targets(source, [row for row in rows if row.examples])
        return PredictSplit(source.table, rows, self.label_set)

    def _open(self, path: str) -> TextTable:
        written = os.path.join(self._options.output_dir, PREDICTIONS_FILE)
        if self._options.do_predict and os.path.realpath(path) == os.path.realpath(written):
            raise InputError(f"{path} would be overwritten by --do_predict. Rename it.")
        return TextTable.open(self._options.text_file(path), self._explicit, self.learned)

    def _set_targets(self, source: TextTable, rows: Rows) -> None:
        """Reads the label column of a file to predict, which may hold blanks or placeholders."""
        path, num_rows = source.table.path, len(rows)
        rows = [row for row in rows if row.cells and not self.label_set.is_unlabelled(row.cells)]
        labelled = [row for row in rows if any(map(str.strip, row.cells))]
        if not labelled:
            return
        keeps_blanks = self._options.missing_labels == "keep" or len(labelled) > len(rows) / 2
        if self.label_set.is_multi_label and keeps_blanks:
            labelled = rows  # A blank cell then means that no label applies.
        try:
            bad_rows = BadRows(path, None)
            labelled = usable_rows(labelled, path, self._options.missing_labels, bad_rows)
            labelled = with_targets(labelled, source, self.label_set, self._options, bad_rows)
        except InputError as error:
            log.warning("%s\nSo this file is predicted, but not scored.", error)
            for row in rows:
                row.target = ()
            return
        if len(labelled) < num_rows:
            log.info("%s: only the %d rows with labels are scored.", path, len(labelled))

    def _infer(self, files: Sequence[tuple[TextTable, Rows]]) -> LabelSet:
        options, first = self._options, files[0][0]
        problem_type, separator = options.problem_type, options.label_separator
        labels: Sequence[str] = split_list(options.labels or "")
        if len(first.label_columns) > 1:
            if problem_type not in (None, MULTI_LABEL):
                raise InputError("several label columns need --problem_type=multi_label.")
            if not hold_names(row.cells for _, rows in files for row in rows):
                return LabelSet(MULTI_LABEL, tuple(first.label_names))
            separator = separator or DEFAULT_SEPARATOR
        places: dict[str, str] = {}
        for source, rows in files:
            for row in rows:
                cell = row.cells[0] if len(row.cells) == 1 else as_cell(names_in(row.cells))
                if cell not in places:
                    places[cell] = f"{source.table.path}, line {row.line}"
        stored, *others = {source.stored_labels for source, _ in files}
        if stored and not others:
            labels = labels or stored
            has_lists = any(label_list(cell) is not None for cell in places.keys() - stored)
            problem_type = problem_type or (MULTI_LABEL if has_lists else SINGLE_LABEL)
        if name := options.out_of_scope_label:
            places = {cell: place for cell, place in places.items() if not _spells(cell, name)}
            labels = [label for label in labels if not _spells(label, name)]
            if not places:
                raise InputError(f"{first.table.path}: every row is out of scope. Add the others.")
        num_rows = sum(len(rows) for _, rows in files)
        return infer_label_set(
            places,
            num_rows,
            first.table.separator,
            problem_type,
            labels,
            separator,
            keeps_minus_one=options.missing_labels == "keep",
        )


def _spells(cell: str, label: str) -> bool:
    return list(map(fold, split_labels(cell, None))) == [fold(tidy(label))]


def _abstaining(label_set: LabelSet, options: ClassifierOptions) -> LabelSet:
    """Adds the flags for abstaining. In training, a threshold waits for the finished model."""
    name, threshold = options.out_of_scope_label, options.min_confidence
    if (name or threshold) and label_set.problem_type != SINGLE_LABEL:
        raise InputError(
            f"--{'out_of_scope_label' if name else 'min_confidence'} needs one label a row, and "
            f"the task is {label_set.problem_type}. Leave it out, or see --problem_type."
        )
    if name and any(_spells(label, name) for label in label_set.labels):
        raise InputError(
            f"the model has learned {name!r} as a class. Leave out --out_of_scope_label, or train "
            "a model with it."
        )
    return dataclasses.replace(
        label_set,
        out_of_scope_label=name and tidy(name),
        min_confidence=None if options.do_train else threshold,
    )


def _by_scope(rows: Rows, label_set: LabelSet) -> tuple[Rows, Rows]:
    """Returns the rows that have a class, and those that are out of scope."""
    sides: tuple[Rows, Rows] = ([], [])
    for row in rows:
        sides[label_set.is_out_of_scope(row.target)].append(row)
    return sides


def _prepare_to_choose(dev: Sequence[RowSplit], options: ClassifierOptions) -> None:
    """Checks that the dev set can choose a threshold. Only training hands one on to a test set."""
    if options.do_predict and not options.do_train:
        raise InputError(
            "the model has no threshold to predict with. Pass --min_confidence, which "
            "`bertkit evaluate --out_of_scope_label` can choose."
        )
    if not all(_by_scope(dev[0].rows, dev[0].label_set)):
        raise InputError(
            f"{dev[0].name}: choosing a threshold takes rows with the label "
            f"{options.out_of_scope_label!r}, and rows with others. Check --out_of_scope_label, or "
            "pass --min_confidence."
        )
    dev[0].chooses_min_confidence = not options.do_train


def _output_settings(options: ClassifierOptions) -> InputSettings:
    names = options.given & {"missing_labels", "out_of_scope_label", "min_confidence"}
    return cast(InputSettings, {name: getattr(options, name) for name in sorted(names)})


def _hold_out(
    rows: Rows,
    label_set: LabelSet,
    options: ClassifierOptions,
    metadata: ModelMetadata,
    seen: Set[int],
) -> tuple[Rows, Rows]:
    held: Rows = []
    is_old_run = not groups_duplicates(options, metadata)
    if options.eval_fraction:
        keys = None if is_old_run else keys_of
        strata = functools.partial(strata_of, problem_type=label_set.problem_type)
        rows, held = hold_out(
            rows, options.eval_fraction, lambda r: r.digest, keys, strata, round, seen
        )
    if held or options.needs_dev:
        require_held_out(rows, held)
    stored = metadata.input_settings.get("held_out")
    if not options.do_train and stored != fingerprint_of_rows(held, is_old_run):
        raise InputError(
            "the model was not trained with this part of --train_file held out, so a score on it "
            "could flatter. Name a dev set with --eval_file."
        )
    return rows, held


def _training_set(
    rows: Rows, label_set: LabelSet, options: ClassifierOptions, is_old_run: bool
) -> TrainingSet:
    targets = [row.target for row in rows]
    log.info("The task is %s: %s.", label_set.problem_type, _overview(label_set, targets))
    choice = options.class_weights
    by_label = label_weights(choice, label_set, targets) if choice else None
    sources = []
    for row in rows:
        source = Source(row.texts, keys_of(row), row.number)
        for example in row.examples:
            sources.append(source)
            example.targets = row.target
            if choice or len(row.examples) > 1:  # A long text counts once, like any other.
                example.weights = target_weights(row.target, by_label, 1 / len(row.examples))
    examples = [example for row in rows for example in row.examples]
    return TrainingSet(
        examples, fingerprint_of_rows(rows, is_old_run), len(examples), sources, choice
    )


def _overview(label_set: LabelSet, targets: Sequence[Target]) -> str:
    if label_set.problem_type == REGRESSION:
        values = [target[0] for target in targets]
        return f"values from {min(values):g} to {max(values):g}"
    pairs = zip(label_set.labels, label_counts(label_set, targets), strict=True)
    return listing((f"{label} ({count:,})" for label, count in pairs), 12)


def _start_bias(label_set: LabelSet, rows: Rows) -> np.ndarray | None:
    """Returns each label's odds. From even odds, training would give all texts one vector."""
    if not label_set.is_multi_label:
        return None
    return log_odds(label_counts(label_set, [row.target for row in rows]), len(rows))


def _head_settings(label_set: LabelSet, rows: Rows) -> HeadSettings:
    if label_set.problem_type != REGRESSION:
        return {"multi_label": True} if label_set.problem_type == MULTI_LABEL else {}
    values = [row.target[0] for row in rows]
    return {"target_mean": float(np.mean(values)), "target_deviation": float(np.std(values)) or 1.0}
