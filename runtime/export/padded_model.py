"""A model as other programs want it: a function of padded ids, with named outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from core.errors import InputError
from data.batches.examples import FIRST_TOKEN, Example
from modeling.bert_model import padded_rows
from modeling.types import Tensor
from runtime.backends.inference import Inference
from runtime.trained_model import TrainedModel
from tasks.classification.labels import MULTI_LABEL, REGRESSION
from tasks.classification.own_data import stored_label_set

INPUT_NAMES = ("input_ids", "input_mask", "segment_ids")
INPUT_SPECS = [tf.TensorSpec([None, None], tf.int32, name) for name in INPUT_NAMES]

TOLERANCE = 1e-4

Arrays = dict[str, np.ndarray]


def padded_outputs(model: TrainedModel, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    rows, network, head = padded_rows(inputs), model.network, model.card.head
    shape = tf.shape(rows["token_ids"])
    every_token = tf.reshape(tf.range(shape[0] * shape[1]), shape)
    if head in (None, "pretraining"):
        hidden = network.encoder(rows)[-1]
        pooled = {"pooled_output": network.encoder.pool(rows, hidden)}
        by_row = {"sequence_output": tf.gather(hidden, every_token)}
        return by_row | (pooled if model.source.has_pooler else {})
    if head in ("tagging", "question_answering"):
        logits = network({**rows, "reads": every_token})
        if head == "tagging":
            return {"logits": logits}
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}
    logits = network({**rows, "reads": every_token[:, :1]})[:, 0]
    problem_type = stored_label_set(model.card).problem_type
    if head == "multiple_choice" or problem_type == REGRESSION:
        return {"logits": logits}
    squash = tf.sigmoid if problem_type == MULTI_LABEL else tf.nn.softmax
    return {"logits": logits, "probabilities": squash(logits)}


def settings_of(model: TrainedModel) -> dict[str, Any]:
    """What a user of an export must know to feed it and to read its outputs."""
    settings = {
        "head": model.card.head,
        "labels": model.card.labels,
        "do_lower_case": model.tokenizer.do_lower_case,
        "max_seq_length": model.max_seq_length,
    }
    if model.card.head == "classification":
        settings["problem_type"] = stored_label_set(model.card).problem_type
    return settings


class ExportCheck:
    """Sample batches of two shapes, and what the packed source model says about them."""

    def __init__(self, model: TrainedModel) -> None:
        self._model = model
        self._reads_every_token = model.card.head not in ("classification", "multiple_choice")
        random = np.random.default_rng(0)
        longest = min(model.max_seq_length, 40)
        self.batches = [self._batch(lengths, random) for lengths in ([longest, 5, 3], [4])]
        self._expected = self.packed_outputs(model)

    def packed_outputs(self, model: TrainedModel) -> list[list[np.ndarray]]:
        """What is compared for each row of each batch, computed as in training."""
        has_task = model.card.head not in (None, "pretraining")
        forward = model.network if has_task else model.network.last_layer
        inference = Inference(model.network, model.devices, forward)
        return [inference(self._examples(batch), batch_tokens=1024) for batch in self.batches]

    def rows_of(self, outputs: Mapping[str, Tensor], batch: Arrays) -> list[np.ndarray]:
        """An export's outputs in the form of `packed_outputs`."""
        if "start_logits" in outputs:
            values = np.stack([outputs["start_logits"], outputs["end_logits"]], axis=-1)
        else:
            values = np.asarray(outputs["logits" if "logits" in outputs else "sequence_output"])
        if not self._reads_every_token:
            return list(values[:, None])
        return [row[mask > 0] for row, mask in zip(values, batch["input_mask"], strict=True)]

    def difference(self, found: list[list[np.ndarray]]) -> float:
        """The largest difference from the source, given the rows of each of the `batches`."""
        ours, theirs = (
            np.concatenate([row.ravel() for rows in each for row in rows])
            for each in (self._expected, found)
        )
        # A regression's outputs have the user's unit, which may be millions.
        settings = self._model.card.head_settings
        unit = max(1.0, abs(settings.get("target_mean", 0)), settings.get("target_deviation", 0))
        return float(np.abs(ours - theirs).max() / unit)

    def require_same(self, found: list[list[np.ndarray]]) -> float:
        difference = self.difference(found)
        if not difference <= TOLERANCE:
            raise InputError(
                f"the export's outputs differ from the model's by {difference:.2g}, where "
                f"{TOLERANCE} is allowed, so it was not kept."
            )
        return difference

    def _examples(self, batch: Arrays) -> list[Example]:
        examples = []
        for ids, mask, segments in zip(*(batch[name] for name in INPUT_NAMES), strict=True):
            reads = np.arange(mask.sum()) if self._reads_every_token else FIRST_TOKEN
            examples.append(Example(ids[mask > 0], segments[mask > 0], reads))
        return examples

    def _batch(self, lengths: list[int], random: np.random.Generator) -> Arrays:
        positions, ends = np.arange(max(lengths)), np.array(lengths)[:, None]
        mask = positions < ends
        ids = random.integers(len(self._model.tokenizer.vocabulary), size=mask.shape)
        ids[:, 0] = self._model.tokenizer.vocab["[CLS]"]
        has_segments = self._model.blueprint.config.type_vocab_size > 1
        arrays = ids * mask, mask, (positions > ends // 2) * mask * has_segments
        return {name: a.astype(np.int32) for name, a in zip(INPUT_NAMES, arrays, strict=True)}
