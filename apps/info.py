"""`bertkit info`: what a model or a record file holds."""

import math
from collections.abc import Iterator

import numpy as np

from apps.options import InfoOptions
from core import filesystem
from core.errors import InputError, escaped, listing, log
from data.records.record_files import RecordIndex
from model_io import checkpoints
from model_io.checkpoints import WORD_EMBEDDINGS
from model_io.model_spec import Overrides, resolve
from model_io.stored_model import open_model, tokenizer_for
from modeling.config import SHAPE_SETTINGS, BertConfig
from reporting.text_tables import format_table
from tasks import heads

Facts = Iterator[tuple[str, object]]


def run(options: InfoOptions) -> None:
    for name in filter(None, (options.model, *options.arguments)):
        is_file = filesystem.isfile(name) and not checkpoints.as_prefix(name)
        facts = list(_records(name, options.vocab_file) if is_file else _model(name))
        rows = (("", fact, value) for fact, value in facts if value is not None)
        print(escaped(name), *format_table(rows), sep="\n")


def _model(name: str) -> Facts:
    model = open_model(name, heads())
    metadata, shapes = model.metadata, model.weights.shapes
    try:
        if model.settings:
            resolve(model, Overrides())
    except InputError as error:  # The facts below may help to mend it.
        log.warning("%s", error)
    yield "cannot be run, for", model.unsupported
    yield "head", model.head_among(heads()).name or "none"
    yield "task", metadata.task
    yield "labels", listing(metadata.labels, 30) if metadata.labels else None
    yield "min_confidence", metadata.min_confidence
    yield "parameters", f"{sum(math.prod(shapes[key]) for key in model.model_weight_names()):,}"
    settings = model.settings or dict(zip(SHAPE_SETTINGS, shapes[WORD_EMBEDDINGS], strict=False))
    for setting in (*SHAPE_SETTINGS, "hidden_act", "gelu_form", "direction", "family"):
        yield setting, settings.get(setting)
    yield from metadata.head_settings.items()
    if sentence := metadata.sentence:
        yield "pooling", sentence.unsupported or listing(sentence.pooling)
        yield "vector size", sentence.size(settings.get("hidden_size", BertConfig.hidden_size))
        yield from ((f"prompt {name}", repr(text)) for name, text in sentence.prompts.items())
    vocabulary = model.vocabulary
    yield "vocabulary", "none" if vocabulary is None else f"{len(vocabulary):,} entries"
    yield "added tokens", len(metadata.tokenizer_rules.added_tokens) or None
    yield "do_lower_case", metadata.do_lower_case
    yield "strip_accents", metadata.tokenizer_rules.strip_accents
    yield "global_step", model.global_step or None
    if metadata.run:
        yield "run", "unfinished" if metadata.global_step is None else "finished"
        start = metadata.run["start"]
        yield "started from", start["name"] if start else "random weights"
        for setting, value in metadata.run["settings"].items():
            if not isinstance(value, dict) and setting != "held_out":
                yield setting, value


def _records(path: str, vocab_file: str | None) -> Facts:
    file = RecordIndex().open(path)
    if file is None:
        raise InputError(f"{path} is empty.")
    yield "records", f"{file.num_records:,}"
    yield "objective", "mlm_nsp" if file.format.has_pairs else "mlm"
    yield "max_seq_length", file.format.max_seq_length
    yield "max_predictions_per_seq", file.format.max_predictions_per_seq
    blocks = range(0, file.num_blocks, math.ceil(file.num_blocks / 32))
    sample = [example for block in blocks for example in file.examples(block)]
    over = f" (in a sample of {len(sample):,})" if len(sample) < file.num_records else ""
    yield "mean tokens", f"{np.mean(list(map(len, sample))):.1f}{over}"
    num_masked = [np.count_nonzero(example.output_positions) for example in sample]
    yield "mean masked", f"{np.mean(num_masked):.1f}{over}"
    if file.format.has_pairs:
        yield "random next sentence", f"{np.mean([e.targets[0] for e in sample]):.1%}{over}"
    if vocab_file:
        tokens = tokenizer_for(vocab_file, None).inv_vocab
        if max(example.token_ids.max() for example in sample) >= len(tokens):
            raise InputError(f"{path} was not made with --vocab_file={vocab_file}.")
        yield "first record", " ".join(tokens[index] for index in sample[0].token_ids)
