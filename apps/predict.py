"""`bertkit predict`: a line or a row in, a line out."""

import functools
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from apps.input_lines import Input, LineParser, known_names
from apps.input_rows import holds_rows, read_rows
from apps.options import PredictOptions
from core.errors import BadRows, InputError, escaped, log
from core.files import check_output_file, require_file, write_lines
from core.json_text import json_line
from core.lazy_import import import_by_name
from core.parallel import in_parts
from core.streams import piped_lines, print_as_utf8
from data.batches.examples import PART_SEPARATOR
from data.tables.text_columns import ColumnNames
from inference.prediction_adapter import EmbeddingAdapter, Fields, PredictionAdapter
from model_io.trained_model import TrainedModel
from tasks.loading import load_backend, predictor_for

Item = TypeVar("Item")
Answered = list[tuple[Input, Fields]]


class _Fault:
    """Holds an error back until all that came before it has been dealt with."""

    error: InputError | None = None

    def ending(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items, which end quietly at the first InputError."""
        try:
            yield from items
        except InputError as error:
            self.error = error

    def raise_again(self) -> None:
        if self.error:
            raise self.error


def run(options: PredictOptions) -> None:
    if options.input_file:
        require_file(options.input_file)
    if options.output_file:
        check_output_file(options.output_file, [options.input_file or ""])
    for text in filter(os.path.isfile, options.arguments):
        log.warning("%r is taken as a text. To read that file, pass --input_file.", text)
    # Nobody waits for a file's first line, so it may pause to compile.
    backend = load_backend(options, xla="auto" if options.input_file else "off")
    model = backend.model
    form_type = EmbeddingAdapter if options.embed else import_by_name(model.head.adapter)
    form = form_type(
        predictor_for(model, backend), options.explicit("top_k"), options.embed or "sentence"
    )
    if form.top_k and not form.ranks:
        log.warning("--top_k has no effect, since these results are not ranked.")

    source = options.input_file or ("the arguments" if options.arguments else "standard input")
    bad_rows = BadRows(source, options.skip_bad_rows)
    answered = _answer(form, _batches(options, source, model, form), bad_rows)
    if options.output_file:
        _write(options.output_file, answered)
    else:
        is_for_reading = sys.stdout.isatty() and not options.json
        show = functools.partial(_readable, form) if is_for_reading else _json
        for group in answered:
            print_as_utf8("".join(f"{show(*each)}\n" for each in group))
    bad_rows.summarize()


def _batches(
    options: PredictOptions, source: str, model: TrainedModel, form: PredictionAdapter
) -> Iterator[Iterable[Input]]:
    """The inputs, in runs that can each be read without waiting."""
    explicit = ColumnNames(
        options.text_column, options.text_pair_column, header=options.column_names
    )
    stored = model.setting("columns", {})
    learned = ColumnNames(stored.get("text"), stored.get("text_pair"))
    needs_pairs = model.reads_pairs and not options.embed
    parse = LineParser(form, source, needs_pairs, explicit, learned)
    file = options.text_file(source)
    if options.arguments:
        yield map(parse, options.arguments)
    elif not options.input_file:
        yield from (map(parse, lines) for lines in piped_lines(file, "a text"))
    elif holds_rows(file, explicit, known_names(form, explicit, learned)):
        yield read_rows(file, form, needs_pairs, explicit, learned)
    else:
        yield map(parse, file.lines())


def _answer(
    form: PredictionAdapter, batches: Iterable[Iterable[Input]], bad_rows: BadRows
) -> Iterator[Answered]:
    for batch in batches:
        fault = _Fault()
        for part in in_parts(fault.ending(_reported(batch, bad_rows)), form.inputs_at_once()):
            results = iter(form.results([each.texts for each in part if each.texts]))
            yield [(each, next(results) if each.texts else _no_result(each)) for each in part]
        fault.raise_again()


def _reported(inputs: Iterable[Input], bad_rows: BadRows) -> Iterator[Input]:
    for each in inputs:
        if each.error:
            bad_rows.report(each.line, each.error)
        yield each


def _no_result(given: Input) -> Fields:
    """A blank or bad line has its line of output too, so that the two stay line for line."""
    return {"error": given.error, "line": given.line} if given.error else {}


def _write(path: str, answered: Iterator[Answered]) -> None:
    lines = (_json(*each) for group in answered for each in group)
    # A fault before any result leaves an earlier file as it was.
    first = list(itertools.islice(lines, 1))
    fault = _Fault()
    write_lines(path, fault.ending(itertools.chain(first, lines)))
    log.info("Wrote %s%s.", path, ", as far as the error below" if fault.error else "")
    fault.raise_again()


def _json(given: Input, result: Fields) -> str:
    fields = {f"input_{k}" if k in result else k: value for k, value in given.fields.items()}
    return json_line(fields | result)


def _readable(form: PredictionAdapter, given: Input, result: Fields) -> str:
    if given.error:
        return escaped(f"line {given.line}: {given.error}")
    lines = (form.readable(result) or ["(none)"]) if result else []
    shown = [PART_SEPARATOR.join(given.texts)[:200], *(f"  {line}" for line in lines)]
    return "\n".join(map(escaped, shown))
