"""`bertkit check-labels`: ranks a training file's rows by how unlikely their labels are.

A linear probe on frozen sentence vectors judges each row, in a fold that has not seen it. The rank
is the "self-confidence" of confident learning (Northcutt et al., 2021).
"""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from apps.autotrain.options import SCRIPTS, CheckLabelsOptions, TrainOptions
from apps.autotrain.run import begin, start_model, survey_task
from core.errors import InputError, escaped, listing, log, silently
from core.files import check_output_file, expand_globs, unused_name
from core.shared_options import LoadOptions
from data.tables.spreadsheet import write_csv
from data.tokenization.readability import require_readable
from inference.evaluation import Scores
from model_io.metadata import ModelMetadata
from tasks.classification import linear_probe, own_data
from tasks.classification.labels import SINGLE_LABEL
from tasks.common.held_out import group_numbers
from tasks.common.logits import probabilities
from tasks.common.task_data import Source, TaskData
from tasks.loading import load_backend, predictor_for

_COLUMNS = (
    *("row", "text", "label", "likely_label"),
    *("label_probability", "likely_probability", "same_text_with_other_label"),
)
_CONFLICTS_SHOWN = 10
_CHARACTERS_SHOWN = 60

# For one text, the first row that gives it each of its labels.
Conflict = dict[str, int]


def run(options: CheckLabelsOptions) -> Scores:
    file, *others = expand_globs(options.arguments[0], "FILE")
    if others:
        raise InputError(f"{options.arguments[0]} is several files. Check one at a time.")
    # An earlier spreadsheet may hold somebody's corrections.
    path = options.explicit("output_file") or unused_name(options.output_file)
    check_output_file(path, [file])
    training = TrainOptions(arguments=options.arguments, other_flags=options.other_flags)
    with silently():
        call, _ = begin(training, SCRIPTS["labels"])
    call.defaults |= {"output_dir": "-", "eval_fraction": 0, "min_confidence": 0}
    survey = survey_task(call)
    _require_one_label(survey, file)
    assert survey.train is not None
    name = options.model or start_model("labels", "balance", survey.train, needs_vectors=True)
    backend = load_backend(LoadOptions.of(model=name), xla="auto")
    embedder = predictor_for(backend.model, backend)
    data = own_data.read_task(call.options(), embedder.tokenizer, ModelMetadata())
    assert data.train is not None and data.labels

    sources = data.train.sources
    classes = np.array([example.targets[0] for example in data.train.examples], int)
    texts = [source.texts[0] for source in sources]
    require_readable(texts, embedder.tokenizer, file)
    vectors = embedder.embed(texts)
    groups = np.array(group_numbers([source.keys for source in sources]))
    log.info("Cross-validating.")
    logits, _ = linear_probe.cross_validate(vectors, classes, groups, data.num_outputs)

    conflicts = find_conflicts(sources, [data.labels[index] for index in classes])
    rows = ranked_rows(sources, data.labels, classes, probabilities(logits), conflicts)
    write_csv(path, rows)
    num_doubted = int(np.sum(logits.argmax(axis=1) != classes))
    print(f"Another label is likelier for {num_doubted:,} of the {len(sources):,} rows.")
    print(*_conflict_lines(sources, conflicts), sep="\n")
    log.info("Wrote %s, with the least likely labels first.", path)
    return {"rows": len(sources), "doubted_rows": num_doubted, "conflicting_texts": len(conflicts)}


def find_conflicts(sources: Sequence[Source], labels: Sequence[str]) -> dict[int, Conflict]:
    """Returns the texts that have several labels, by the key that equal texts share."""
    by_text: dict[int, Conflict] = collections.defaultdict(dict)
    for source, label in zip(sources, labels, strict=True):
        by_text[source.keys[0]].setdefault(label, source.number)
    return {key: rows for key, rows in by_text.items() if len(rows) > 1}


def ranked_rows(
    sources: Sequence[Source],
    labels: Sequence[str],
    classes: np.ndarray,
    by_label: np.ndarray,
    conflicts: dict[int, Conflict],
) -> Iterator[Sequence[str]]:
    """Yields the header and every row, from each row's class and its probabilities `by_label`."""
    yield _COLUMNS
    own, likeliest = by_label[np.arange(len(classes)), classes], by_label.argmax(axis=1)
    for n in np.argsort(own, kind="stable").tolist():
        source, label = sources[n], labels[classes[n]]
        rows = conflicts.get(source.keys[0], {})
        others = {other: row for other, row in rows.items() if other != label}
        yield (
            *(str(source.number), source.texts[0], label, labels[likeliest[n]]),
            *(f"{own[n]:.4f}", f"{by_label[n].max():.4f}", _places(others)),
        )


def _require_one_label(data: TaskData, file: str) -> None:
    assert data.train is not None
    if data.name != SINGLE_LABEL or len(data.train.sources[0].texts) > 1:
        kind = "pairs of texts" if data.name == SINGLE_LABEL else f"a {data.name} task"
        raise InputError(
            f"{file} holds {kind}, and check-labels needs one text and one label a row. If it has "
            "that, pass --text_column, --label_column or --problem_type=single_label."
        )
    linear_probe.check_labels(data.labels, "check-labels")


def _places(conflict: Conflict) -> str:
    return listing(f"row {row}: {label}" for label, row in conflict.items())


def _conflict_lines(sources: Sequence[Source], conflicts: dict[int, Conflict]) -> Iterator[str]:
    yield f"Texts that stand with different labels: {len(conflicts):,}."
    texts = {source.keys[0]: source.texts[0] for source in sources}
    for key in list(conflicts)[:_CONFLICTS_SHOWN]:
        yield escaped(f"  {texts[key][:_CHARACTERS_SHOWN]!r}: {_places(conflicts[key])}")
    if len(conflicts) > _CONFLICTS_SHOWN:
        yield f"  The column {_COLUMNS[-1]} has them all."
