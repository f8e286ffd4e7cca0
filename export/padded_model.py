"""A model as other programs want it: a function of padded ids, with named outputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from core.errors import InputError
from data.batches.examples import FIRST_TOKEN, Example
from data.tokenization.rules import PLAIN
from inference.backend import Backend
from inference.onnx_backend import Arrays, padded, stacked
from inference.tensorflow_backend import TensorFlowBackend
from model_io.exported import INPUT_NAMES, SENTENCE_OUTPUT
from model_io.metadata import LEAST_PROBABILITY, ModelMetadata
from model_io.task_spec import SEQUENCE_OUTPUT
from model_io.trained_model import TrainedModel
from modeling.bert_model import padded_rows
from modeling.fused_ops import tracing
from modeling.task_model import FineTuningModel
from modeling.types import Tensor

INPUT_SPECS = [tf.TensorSpec([None, None], tf.int32, name) for name in INPUT_NAMES]

ABSTENTION_OUTPUTS = ("abstained", "confidence")
TOLERANCE = 1e-4


def padded_outputs(backend: TensorFlowBackend, *arrays: Tensor) -> dict[str, Tensor]:
    """Returns an export's outputs for the arrays of INPUT_NAMES."""
    rows = padded_rows(dict(zip(INPUT_NAMES, arrays, strict=True)))
    shape = tf.shape(rows["token_ids"])
    every_token = tf.reshape(tf.range(shape[0] * shape[1]), shape)
    with tracing(gradients=False):
        outputs = backend.network.exported_outputs(rows, every_token)
    if exports_sentence_vector(backend):
        hidden = tf.reshape(outputs[SEQUENCE_OUTPUT], (-1, backend.model.spec.config.hidden_size))
        mask = tf.sign(rows["sequence_ids"])
        batch = rows | {"output_positions": every_token, "output_mask": mask}
        outputs[SENTENCE_OUTPUT] = backend.sentence_head(hidden, batch)
    if backend.model.metadata.min_confidence:
        outputs |= _abstention(backend.model.metadata, outputs["probabilities"])
    if not backend.model.stored.has_pooler:
        outputs.pop("pooled_output", None)
    return outputs


def _abstention(metadata: ModelMetadata, probabilities: Tensor) -> dict[str, Tensor]:
    """Computes in the graph what tasks/classification/abstention.py does outside it."""
    confidence = tf.reduce_max(probabilities, -1)
    if metadata.scope_scaling:
        scale, shift = metadata.scope_scaling
        sharpness = -tf.reduce_mean(tf.math.log(tf.maximum(probabilities, LEAST_PROBABILITY)), -1)
        confidence *= tf.sigmoid(scale * sharpness + shift)
    return {"abstained": confidence < metadata.min_confidence, "confidence": confidence}


def exports_sentence_vector(backend: TensorFlowBackend) -> bool:
    """Whether an export can give the sentence embedding. Ids do not tell where a prompt ends."""
    sentence = backend.model.metadata.sentence
    if sentence is None or sentence.unsupported or isinstance(backend.network, FineTuningModel):
        return False
    return sentence.include_prompt or not sentence.nonempty_prompts


def settings_of(model: TrainedModel) -> dict[str, Any]:
    """Returns what a user of an export must know to feed it and to read its outputs."""
    rules = model.spec.tokenizer.vocabulary.rules
    sentence = dataclasses.replace(model.sentence, max_seq_length=model.sentence_length)
    settings: dict[str, Any] = {
        "head": model.head.name,
        "labels": model.metadata.labels,
        "do_lower_case": model.spec.tokenizer.do_lower_case,
        "max_seq_length": model.max_seq_length,
    }
    if rules != PLAIN:
        settings["tokenizer_rules"] = rules.to_dict()
    if model.metadata.sentence:
        settings["sentence"] = dataclasses.asdict(sentence)
    if model.metadata.thresholds:
        settings["thresholds"] = model.metadata.thresholds
    if model.metadata.min_confidence:
        settings["min_confidence"] = model.metadata.min_confidence
    return settings | model.head.export_settings(model.metadata)


def _flattened(batches: list[list[np.ndarray]]) -> np.ndarray:
    return np.concatenate([row.ravel() for rows in batches for row in rows])


class ExportCheck:
    """Sample batches of two shapes, and what the packed source model says about them."""

    def __init__(self, backend: TensorFlowBackend) -> None:
        self._model = backend.model
        self._reads_every_token = backend.network.reads_every_token
        self._has_sentence_vector = exports_sentence_vector(backend)
        random = np.random.default_rng(0)
        longest = min(self._model.max_seq_length, 40)
        self._examples = [
            [self._example(length, random) for length in lengths]
            for lengths in ([longest, 5, 3], [4])
        ]
        self.batches = list(map(padded, self._examples))
        self._expected = self.packed_outputs(backend)

    def packed_outputs(self, backend: Backend) -> list[list[np.ndarray]]:
        """Returns what is compared for each row of each batch, as the backend computes it."""
        is_headless = SEQUENCE_OUTPUT in self._model.head.output_names
        run = backend.vectors if is_headless else backend.outputs
        if not self._has_sentence_vector:
            return [list(run(examples)) for examples in self._examples]
        return [[*run(examples), backend.sentence_vectors(examples)] for examples in self._examples]

    def rows_of(self, outputs: Mapping[str, Tensor], batch: Arrays) -> list[np.ndarray]:
        """Returns a SavedModel's outputs in the form of `packed_outputs`."""
        values = stacked([outputs[name] for name in self._model.head.output_names])
        if not self._reads_every_token:
            return list(values[:, None])
        rows = [row[mask > 0] for row, mask in zip(values, batch["input_mask"], strict=True)]
        return [*rows, np.asarray(outputs[SENTENCE_OUTPUT])] if SENTENCE_OUTPUT in outputs else rows

    def difference(self, found: list[list[np.ndarray]]) -> float:
        """Returns the largest difference from the source, given the rows of the `batches`."""
        # A regression's outputs have the user's unit, which may be millions.
        settings = self._model.metadata.head_settings
        unit = max(1.0, abs(settings.get("target_mean", 0)), settings.get("target_deviation", 0))
        return float(np.abs(_flattened(self._expected) - _flattened(found)).max() / unit)

    def cosine(self, found: list[list[np.ndarray]]) -> float:
        ours, theirs = _flattened(self._expected), _flattened(found)
        return float(ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs)))

    def require_same(self, found: list[list[np.ndarray]]) -> float:
        difference = self.difference(found)
        if not difference <= TOLERANCE:
            raise InputError(
                f"the export's outputs differ from the model's by {difference:.2g}, where "
                f"{TOLERANCE} is allowed, so it was not kept."
            )
        return difference

    def _example(self, length: int, random: np.random.Generator) -> Example:
        spec = self._model.spec
        token_ids = random.integers(len(spec.tokenizer.vocabulary), size=length, dtype=np.int32)
        token_ids[0] = spec.tokenizer.vocab["[CLS]"]
        segment_ids = np.zeros(length, np.int32)
        if spec.config.type_vocab_size > 1:
            segment_ids[length // 2 + 1 :] = 1
        positions = np.arange(length) if self._reads_every_token else FIRST_TOKEN
        return Example(token_ids, segment_ids, positions)
