"""The encoder's vectors for each line of a file, for use as fixed features."""

import collections
import io
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from core.errors import InputError, log
from core.files import check_output_file, write_bytes, write_lines
from core.progress import Progress
from core.text import read_lines
from data.batches.examples import PART_SEPARATOR, Example, encode_texts
from data.tokenization.tokenizer import warn_if_mostly_unknown
from modeling.task_models import FeatureExtractor
from runtime.backends.inference import Inference
from runtime.devices import Devices
from runtime.stored.model_spec import settle
from runtime.stored.stored_model import open_source
from tasks.common.output_layer import creating_weights, load_encoder
from tasks.embedding.options import FeatureOptions

# Every token's vectors are held for this many lines at a time.
_LINES_AT_ONCE = 256


def run(options: FeatureOptions) -> None:
    devices = Devices(options)
    source = open_source(options.init_checkpoint)
    blueprint = settle(
        source, options.bert_config_file, options.vocab_file, options.typed("do_lower_case")
    )
    blueprint.check_length(options.max_seq_length)
    layers = _existing_layers(options, blueprint.config.num_hidden_layers)
    tokenizer = blueprint.tokenizer()
    texts = (line.strip().rsplit(PART_SEPARATOR, 1) for line in read_lines(options.input_file))
    examples = encode_texts(texts, tokenizer, options.max_seq_length, options.input_file)
    if not examples:
        raise InputError(f"{options.input_file} is empty.")
    warn_if_mostly_unknown((e.token_ids for e in examples), tokenizer, options.input_file)
    blueprint.check_segments(examples)
    if devices.is_chief:
        check_output_file(options.output_file, [options.input_file])

    with devices.at_work(), Progress("Extracting", len(examples), "lines") as progress:
        with creating_weights(devices, options.random_seed):
            model = FeatureExtractor(blueprint.config, layers, dtype=devices.dtype_policy)
        load_encoder(model, source, will_train=False)
        inference = Inference(model, devices)
        batch_tokens = options.batch_size * options.max_seq_length
        vectors = progress.counting(token_vectors(inference, examples, batch_tokens))
        if not devices.is_chief:
            collections.deque(vectors, maxlen=0)
        elif options.is_pooled:
            shape = (len(examples), len(layers) * blueprint.config.hidden_size)
            rows = (pool(each, options.pooling, blueprint.config.direction) for each in vectors)
            write_bytes(options.output_file, _npy(shape, rows))
        else:
            tokens = (tokenizer.convert_ids_to_tokens(example.token_ids) for example in examples)
            lines = zip(itertools.count(), tokens, vectors, itertools.repeat(layers))
            write_lines(options.output_file, itertools.starmap(_json_line, lines))
    log.info("Wrote %d lines' features to %s.", len(examples), options.output_file)


def token_vectors(
    inference: Inference, examples: Sequence[Example], batch_tokens: int
) -> Iterator[np.ndarray]:
    """For each example, [tokens, layers, hidden]."""
    for start in range(0, len(examples), _LINES_AT_ONCE):
        part = examples[start : start + _LINES_AT_ONCE]
        whole = [Example(e.token_ids, e.segment_ids, np.arange(len(e))) for e in part]
        yield from inference(whole, batch_tokens)


def pool(vectors: np.ndarray, pooling: str, direction: str) -> np.ndarray:
    """One vector from all the tokens', special ones included. Layers are concatenated."""
    if pooling == "cls":  # Left to right, [CLS] has seen nothing and the last token all.
        return np.ravel(vectors[-1 if direction == "ltr" else 0])
    return np.ravel(getattr(vectors, pooling)(axis=0))


def _existing_layers(options: FeatureOptions, depth: int) -> list[int]:
    wanted = options.layer_indices()
    existing = [index for index in wanted if -depth <= index < depth]
    if existing != wanted and "layers" in options.given:
        raise InputError(
            f"--layers={options.layers}, but the model has {depth} layers: "
            f"from {-depth} to {depth - 1}."
        )
    return existing


def _json_line(number: int, tokens: list[str], vectors: np.ndarray, layers: list[int]) -> str:
    features = [
        {
            "token": token,
            "layers": [{"index": i, "values": v} for i, v in zip(layers, values, strict=True)],
        }
        for token, values in zip(tokens, vectors.astype(float).round(6).tolist(), strict=True)
    ]
    return json.dumps({"linex_index": number, "features": features})  # The original's spelling.


def _npy(shape: tuple[int, int], rows: Iterable[np.ndarray]) -> Iterator[bytes]:
    """A .npy file's bytes, without holding its array."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    yield header.getvalue()
    yield from (row.astype("<f4").tobytes() for row in rows)
