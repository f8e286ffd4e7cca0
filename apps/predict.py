"""`bertkit predict`: a line or a row in, a line out."""

import functools
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from apps.options import PredictOptions
from apps.predict_inputs import Input, InputReader
from core.errors import BadRows, InputError, escaped, log
from core.files import check_output_file, require_file, write_lines
from core.json_text import json_line
from core.lazy_import import import_by_name
from core.parallel import in_parts
from core.text import print_as_utf8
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
        """Yields the items, and ends quietly at the first InputError."""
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
    if name := next(filter(os.path.isfile, options.arguments), None):
        raise InputError(
            f"{name!r} is a file. To read it, pass --input_file. If it is a text, pipe it in."
        )
    # Nobody waits for a file's first line, so it may pause to compile.
    backend = load_backend(options, xla="auto" if options.input_file else "off")
    model = backend.model
    adapter_type = EmbeddingAdapter if options.embed else import_by_name(model.head.adapter)
    predictor = predictor_for(model, backend)
    adapter = adapter_type(predictor, options.explicit("top_k"), options.embed or "sentence")
    if adapter.top_k and not adapter.ranks:
        log.warning("--top_k has no effect, since these results are not ranked.")

    source = options.input_file or ("the arguments" if options.arguments else "standard input")
    bad_rows = BadRows(source, options.skip_bad_rows)
    answered = _answer(adapter, _batches(options, source, model, adapter), bad_rows)
    if options.output_file:
        _write(options.output_file, answered)
    else:
        is_for_reading = sys.stdout.isatty() and not options.json
        show = functools.partial(_readable, adapter) if is_for_reading else _json
        for group in answered:
            print_as_utf8("".join(f"{show(*each)}\n" for each in group))
    bad_rows.summarize()


def _batches(
    options: PredictOptions, source: str, model: TrainedModel, adapter: PredictionAdapter
) -> Iterable[Iterable[Input]]:
    """Returns the inputs, in groups that can each be read without waiting."""
    explicit = ColumnNames(
        options.text_column, options.text_pair_column, header=options.column_names
    )
    stored = model.settings.get("columns", {})
    learned = ColumnNames(stored.get("text"), stored.get("text_pair"))
    reader = InputReader(adapter, model.reads_pairs and not options.embed, explicit, learned)
    if options.arguments:
        return [reader.read_lines(options.arguments, source)]
    file = options.text_file(source)
    return [reader.read_file(file)] if options.input_file else reader.read_pipe(file)


def _answer(
    adapter: PredictionAdapter, batches: Iterable[Iterable[Input]], bad_rows: BadRows
) -> Iterator[Answered]:
    for batch in batches:
        fault = _Fault()
        for part in in_parts(fault.ending(_reported(batch, bad_rows)), adapter.inputs_at_once()):
            results = iter(adapter.results([each.texts for each in part if each.texts]))
            yield [(each, next(results) if each.texts else _no_result(each)) for each in part]
        fault.raise_again()


def _reported(inputs: Iterable[Input], bad_rows: BadRows) -> Iterator[Input]:
    for each in inputs:
        if each.error:
            bad_rows.report(each.line, each.error)
        yield each


def _no_result(given: Input) -> Fields:
    """Stands in for a blank or bad line's result, so that input and output stay line for line."""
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


def _readable(adapter: PredictionAdapter, given: Input, result: Fields) -> str:
    if given.error:
        return escaped(f"line {given.line}: {given.error}")
    lines = (adapter.readable(result) or ["(none)"]) if result else []
    if result.get("truncated"):
        lines = [*lines, "(truncated: the model read only part of the text)"]
    shown = [PART_SEPARATOR.join(given.texts)[:200], *(f"  {line}" for line in lines)]
    return "\n".join(map(escaped, shown))
