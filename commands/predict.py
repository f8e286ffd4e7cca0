"""`bertkit predict`: a line in, a line out."""

import contextlib
import dataclasses
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

from commands.options import PredictOptions
from core.errors import InputError, listing, log
from core.files import check_output_file, require_file, write_lines
from core.text import parse_json, read_lines, read_pipe
from data.batches.examples import PART_SEPARATOR
from data.corpus.documents import is_table_name
from data.tables.header import column_key
from data.tables.table import is_json_name
from data.tokenization.vocabulary import MASK
from runtime.predictor import Predictor, in_parts
from runtime.trained_model import TrainedModel, open_model
from tasks.classification.predictor import TextClassifier
from tasks.loading import predictor_for
from tasks.multiple_choice.predictor import ChoicePicker
from tasks.pretraining.predictor import MaskFiller
from tasks.question_answering.predictor import QuestionAnswerer
from tasks.tagging.predictor import EntityTagger

Fields = dict[str, Any]


class _Input(NamedTuple):
    # What the line said, to be repeated beside its result.
    fields: Fields
    texts: list[str]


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
    groups = _predictions(open_model(options, "auto" if options.input_file else "off"), options)
    if options.output_file:
        write_lines(options.output_file, (_json(*each) for group in groups for each in group))
        log.info("Wrote %s.", options.output_file)
        return
    show = _readable if sys.stdout.isatty() and not options.json else _json
    for group in groups:
        _print_as_utf8("".join(f"{show(*each)}\n" for each in group))


def _print_as_utf8(text: str) -> None:
    sys.stdout.flush()
    if buffer := getattr(sys.stdout, "buffer", None):  # A notebook's output has none.
        buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


def _predictions(
    model: TrainedModel, options: PredictOptions
) -> Iterator[Iterable[tuple[_Input, Fields]]]:
    source, groups = _line_groups(options)
    predictor = predictor_for(model)
    names = _field_names(predictor, options)
    fewest = {"context": 2, "choices": 3}.get(names[-1], 1)
    fewest = max(fewest, 2 * (model.was_trained_on_pairs and not options.embed))
    columns = model.setting("columns", {})
    aliases = {column_key(columns[name]): name for name in names if columns.get(name)}
    num_lines = 0
    for lines in groups:
        inputs = []
        for number, line in enumerate(lines, num_lines + 1):
            inputs.append(_parse(line, names, aliases, fewest, source, number))
            needs_mask = isinstance(predictor, MaskFiller) and not options.embed
            if needs_mask and inputs[-1].texts and MASK not in inputs[-1].texts[0]:
                raise InputError(
                    f"{source}, line {number}: there is no {MASK} to fill, and the model is not "
                    "fine-tuned for a task. For a vector, pass --embed=mean."
                )
        num_lines += len(lines)
        results = iter(_results(predictor, [each.texts for each in inputs if each.texts], options))
        # A blank line gets an empty result, so that output and input stay line for line.
        yield [(each, next(results) if each.texts else {}) for each in inputs]


def _line_groups(options: PredictOptions) -> tuple[str, Iterable[list[str]]]:
    if options.arguments:
        return "the arguments", [list(options.arguments)]
    if options.input_file:
        return options.input_file, in_parts(read_lines(options.input_file))
    if sys.stdin.isatty():
        log.info("Type a text and press Enter. Ctrl-D ends.")
    return "standard input", read_pipe(cast(io.BufferedIOBase, sys.stdin.buffer), "standard input")


def _field_names(predictor: Predictor, options: PredictOptions) -> tuple[str, ...]:
    if options.embed or type(predictor) in (TextClassifier, Predictor):
        return "text", "text_pair"
    if isinstance(predictor, QuestionAnswerer):
        return "question", "context"
    return ("context", "choices") if isinstance(predictor, ChoicePicker) else ("text",)


def _parse(
    line: str,
    names: tuple[str, ...],
    aliases: dict[str, str],
    fewest: int,
    source: str,
    number: int,
) -> _Input:
    """`aliases` gives the field that each of the model's training columns stands for."""
    if not line.strip():
        return _Input({}, [])
    if number == 1 and re.match(r'\s*\[\s*(\{\s*"|\{?$)', line):
        raise InputError(f"{source} is a JSON array. Write one object a line, as JSON Lines.")
    fields = None
    if re.match(r'\s*\{\s*"', line):
        # Outside a JSON file, it may be a text that starts so.
        with contextlib.nullcontext() if is_json_name(source) else contextlib.suppress(InputError):
            fields = parse_json(line, source, number)
    if fields is None:
        parts: list[Any] = line.split(PART_SEPARATOR, -1 if "choices" in names else len(names) - 1)
        values = [parts[0], parts[1:]] if "choices" in names else parts
        fields = dict(zip(names, values, strict=False))
    by_key = {column_key(name): value for name, value in fields.items()}
    by_key |= {column_key(name): by_key[key] for key, name in aliases.items() if key in by_key}
    first, second, *_ = [*(by_key.get(column_key(name)) for name in names), None]
    has_choices = "choices" in names and isinstance(second, list)
    texts = [first, *(second if has_choices else [] if second is None else [second])]  # type: ignore[misc]
    if len(texts) < fewest or not all(isinstance(text, str) for text in texts):
        needed = names if fewest > 1 else names[:1]
        raise InputError(
            f"{source}, line {number}: this model needs {' and '.join(needed)}, in a JSON object "
            f"or as plain text with{PART_SEPARATOR}between the parts."
        )
    return _Input(fields, cast(list[str], texts))


def _results(predictor: Predictor, texts: list[list[str]], options: PredictOptions) -> list[Fields]:
    firsts, others = [each[0] for each in texts], [each[1:] for each in texts]
    if options.embed or type(predictor) is Predictor:
        vectors = predictor.embed(texts, options.embed or "mean")
        return [{"embedding": vector} for vector in vectors.astype(float).round(6).tolist()]
    if isinstance(predictor, MaskFiller):
        guesses = predictor.fill_mask(firsts, options.top_k)
        return [{"guesses": list(map(dataclasses.asdict, each))} for each in guesses]
    if isinstance(predictor, EntityTagger):
        return [{"entities": list(map(dataclasses.asdict, e))} for e in predictor.predict(firsts)]
    if isinstance(predictor, QuestionAnswerer):
        answers = predictor.predict(firsts, [each[0] for each in others])
        return list(map(dataclasses.asdict, answers))
    if isinstance(predictor, ChoicePicker):
        return list(map(dataclasses.asdict, predictor.predict(firsts, others)))
    return list(map(dataclasses.asdict, predictor.predict(texts)))


def _json(given: _Input, result: Fields) -> str:
    fields = {f"input_{k}" if k in result else k: value for k, value in given.fields.items()}
    text = json.dumps(fields | result, ensure_ascii=False)
    # Some readers end a line at these, and a lone surrogate cannot be written as UTF-8.
    return re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda m: f"\\u{ord(m[0]):04x}", text)


def _readable(given: _Input, result: Fields) -> str:
    if "entities" in result:
        lines = [f"{e['score']:.3f}  {e['label']}  {e['text']}" for e in result["entities"]]
    elif "guesses" in result:
        lines = [
            f"{g['score']:.3f}  {g['token']}  (mask {g['mask'] + 1})" for g in result["guesses"]
        ]
    elif "embedding" in result:
        lines = [listing(f"{value:.4f}" for value in result["embedding"])]
    elif result.get("labels"):
        lines = [f"{result['scores'][label]:.3f}  {label}" for label in result["labels"]]
    elif "text" in result:
        lines = [f"{result['score']:.3f}  {result['text'] or '(no answer)'}"]
    elif result and result["label"] is None:
        lines = [f"{result['score']:.4g}"]
    else:
        lines = []
    heading = PART_SEPARATOR.join(given.texts)
    shown = [heading[:200], *(f"  {line}" for line in lines or ["(none)"] * bool(result))]
    # Control characters in a text would steer the terminal.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in shown)
