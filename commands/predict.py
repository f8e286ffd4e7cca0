"""`bertkit predict`: a line in, a line out."""

import functools
import io
import json
import os
import re
import sys
from collections.abc import Iterable
from typing import cast

from commands.input_lines import Input, LineParser
from commands.options import PredictOptions
from core.errors import InputError, log
from core.files import check_output_file, require_file, write_lines
from core.late import imported
from core.parallel import in_parts
from core.text import TextFile, read_lines
from data.batches.examples import PART_SEPARATOR
from data.corpus.documents import is_table_name
from runtime.json_form import Fields, JsonForm, VectorForm
from tasks.loading import load_backend, predictor_for


def run(options: PredictOptions) -> None:
    if options.input_file and is_table_name(require_file(options.input_file)):
        raise InputError(
            f"{options.input_file} is a table, and this command reads one text a line. For a "
            "table, use run_classifier with --do_predict and --predict_file."
        )
    if options.output_file:
        check_output_file(options.output_file, [options.input_file or ""])
    for text in filter(os.path.isfile, options.arguments):
        log.warning("%r is taken as a text. To read that file, pass --input_file.", text)
    # Nobody waits for a file's first line, so it may pause to compile.
    backend = load_backend(options, xla="auto" if options.input_file else "off")
    model = backend.model
    form_type = VectorForm if options.embed else imported(model.head.json_form)
    form = form_type(predictor_for(model, backend), options.typed("top_k"), options.embed or "mean")
    source, groups = _line_groups(options)
    columns = model.setting("columns", {})
    parse = LineParser(form, source, model.reads_pairs and not options.embed, columns)
    answered = (_answer(form, list(map(parse, lines))) for lines in groups)
    if options.output_file:
        write_lines(options.output_file, (_json(*each) for group in answered for each in group))
        log.info("Wrote %s.", options.output_file)
        return
    is_for_reading = sys.stdout.isatty() and not options.json
    show = functools.partial(_readable, form) if is_for_reading else _json
    for group in answered:
        _print_as_utf8("".join(f"{show(*each)}\n" for each in group))


def _print_as_utf8(text: str) -> None:
    sys.stdout.flush()
    if buffer := getattr(sys.stdout, "buffer", None):  # A notebook's output has none.
        buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


def _answer(form: JsonForm, inputs: list[Input]) -> list[tuple[Input, Fields]]:
    results = iter(form.results([each.texts for each in inputs if each.texts]))
    # A blank line gets an empty result, so that output and input stay line for line.
    return [(each, next(results) if each.texts else {}) for each in inputs]


def _line_groups(options: PredictOptions) -> tuple[str, Iterable[list[str]]]:
    if options.arguments:
        return "the arguments", [list(options.arguments)]
    if options.input_file:
        return options.input_file, in_parts(read_lines(options.input_file, options.encoding))
    if sys.stdin.isatty():
        log.info("Type a text and press Enter. Ctrl-D ends.")
    pipe = TextFile("standard input", options.encoding)
    return pipe.path, pipe.piped_lines(cast(io.BufferedReader, sys.stdin.buffer))


def _json(given: Input, result: Fields) -> str:
    fields = {f"input_{k}" if k in result else k: value for k, value in given.fields.items()}
    text = json.dumps(fields | result, ensure_ascii=False)
    # Some readers end a line at these, and a lone surrogate cannot be written as UTF-8.
    return re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda m: f"\\u{ord(m[0]):04x}", text)


def _readable(form: JsonForm, given: Input, result: Fields) -> str:
    lines = (form.readable(result) or ["(none)"]) if result else []
    shown = [PART_SEPARATOR.join(given.texts)[:200], *(f"  {line}" for line in lines)]
    # Control characters in a text would steer the terminal.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in shown)
