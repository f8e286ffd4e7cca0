"""The encoder's vectors for each line of a file, for use as fixed features."""

import collections
import functools
import itertools
import json

import numpy as np

from core.errors import InputError, log
from core.files import check_output_file, write_bytes, write_lines
from core.progress import Progress
from core.text import read_lines
from data.batches.examples import PART_SEPARATOR, encode_texts
from data.tokenization.tokenizer import warn_if_mostly_unknown
from devices.replicas import Devices
from inference.packed_inference import Inference
from inference.predictor import pool
from inference.weights import creating_weights, load_encoder
from model_io.model_spec import Overrides
from model_io.stored_model import open_model
from modeling.task_model import FeatureExtractor
from tasks.embedding.npy import npy_bytes
from tasks.embedding.options import FeatureOptions


def run(options: FeatureOptions) -> None:
    devices = Devices(options)
    stored = open_model(options.init_checkpoint, overrides=Overrides.of(options))
    spec = stored.spec
    spec.check_length(options.max_seq_length)
    layers = _existing_layers(options, spec.config.num_hidden_layers)
    tokenizer = spec.tokenizer
    lines = read_lines(options.input_file, options.encoding)
    texts = (line.strip().rsplit(PART_SEPARATOR, 1) for line in lines)
    examples = encode_texts(texts, tokenizer, options.max_seq_length, options.input_file)
    if not examples:
        raise InputError(f"{options.input_file} is empty.")
    warn_if_mostly_unknown((e.token_ids for e in examples), tokenizer, options.input_file)
    spec.check_segments(examples)
    if devices.is_chief:
        check_output_file(options.output_file, [options.input_file])

    with devices.at_work(), Progress("Extracting", len(examples), "lines") as progress:
        with creating_weights(devices, options.random_seed):
            model = FeatureExtractor(spec.config, layers, dtype=devices.dtype_policy)
        load_encoder(model, stored, will_train=False)
        inference = Inference(model, devices)
        batch_tokens = options.batch_size * options.max_seq_length
        vectors = progress.counting(inference.at_every_token(examples, batch_tokens))
        if not devices.is_chief:
            collections.deque(vectors, maxlen=0)
        elif options.is_pooled:
            shape = (len(examples), len(layers) * spec.config.hidden_size)
            rows = (pool(each, options.pooling, spec.config.direction) for each in vectors)
            write_bytes(options.output_file, npy_bytes(shape, rows))
        else:
            tokens = (tokenizer.convert_ids_to_tokens(example.token_ids) for example in examples)
            write_line = functools.partial(_json_line, layers=layers)
            write_lines(options.output_file, map(write_line, itertools.count(), tokens, vectors))
    log.info("Wrote %d lines' features to %s.", len(examples), options.output_file)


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
