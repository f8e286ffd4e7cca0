"""keras-hub on TensorFlow as a contestant: compiled with XLA, padded as its preprocessor pads."""

from collections.abc import Callable
from typing import Any

import keras
import keras_hub
import numpy as np

from benchmarks.protocol import BATCH_SIZE, MATRIX_SIZE, MAX_SEQ_LENGTH, Job, in_batches, take_turns


def train(job: Job) -> Callable[[Any], object]:
    """Its presets are on Kaggle, so the weights are random. The arithmetic is the same."""
    names = ("vocab_size", "num_hidden_layers", "num_attention_heads", "hidden_size")
    sizes = [job["config"][name] for name in (*names, "intermediate_size")]
    backbone = keras_hub.models.BertBackbone(*sizes)
    model = keras_hub.models.BertTextClassifier(backbone, job["num_labels"], preprocessor=None)
    optimizer = keras.optimizers.AdamW(2e-5, weight_decay=0.01, epsilon=1e-6, global_clipnorm=1.0)
    model.compile(optimizer, jit_compile=True)

    def play(examples: list[dict[str, Any]]) -> None:
        for batch in in_batches(examples):
            inputs = {
                name: keras.utils.pad_sequences(
                    [each[name] for each in batch], MAX_SEQ_LENGTH, padding="post"
                )
                for name in ("token_ids", "segment_ids")
            }
            inputs["padding_mask"] = np.sign(inputs["token_ids"])
            model.train_on_batch(inputs, np.array([each["targets"][0] for each in batch]))

    play(job["sample"][:BATCH_SIZE])
    return play


if __name__ == "__main__":
    matrix = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32)
    take_turns({"train": train}, lambda: matrix @ matrix)
