"""bertkit as a contestant, through the same code as its commands."""

# ruff: noqa: E402
from commands.console import import_tensorflow_quietly
from tasks.loading import load_backend

import_tensorflow_quietly()

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import bertkit
from benchmarks.protocol import BATCH_SIZE, MATRIX_SIZE, Job, in_batches, take_turns
from core.shared_options import LoadOptions
from data.batches.examples import Example
from data.batches.order import ShuffledExamples
from data.batches.packing import fill_batch
from data.tokenization.vocabulary import Vocabulary
from modeling.task_models import Classifier, Pretrainer, TaskModel
from runtime.backends.inference import Inference
from runtime.backends.weights import load_encoder
from runtime.devices import Devices
from runtime.stored.stored_model import open_model
from tasks.common.options import FineTuningOptions
from training.feeding import Feeder, stacked
from training.optimizer import WarmupThenDecay
from training.step import TrainingStep

Play = Callable[[Any], object]


def _examples(plain: list[dict[str, Any]]) -> list[Example]:
    fields: list[Any] = [{name: np.array(each[name]) for name in each} for each in plain]
    return [Example(**each) for each in fields]


def train(job: Job) -> Play:
    options = FineTuningOptions(precision=job["precision"], train_batch_size=BATCH_SIZE)
    devices = Devices(options)
    model: TaskModel
    if "model" in job:
        stored = open_model(job["model"])
        model = Classifier(
            stored.spec.config, job["num_labels"], will_be_loaded=True, dtype=devices.dtype_policy
        )
        load_encoder(model, stored, will_train=True)
    else:
        model = Pretrainer(bertkit.BertConfig.from_dict(job["config"]), dtype=devices.dtype_policy)
    stream = ShuffledExamples(_examples(job["sample"] + [e for r in job["rounds"] for e in r]), 0)
    feeder = Feeder(stream, model.config, options, devices, job["num_steps"])
    step = TrainingStep(model, devices, options, WarmupThenDecay(2e-5, 10**6, 0), feeder.compiles)

    layout = feeder.layout
    for grid in layout.grids:  # Compiles each shape.
        step([[stacked([fill_batch([stream.take([0])], layout.shape(grid))])]], 0)

    def play(examples: list[dict[str, Any]]) -> None:
        for number, batch in enumerate(in_batches(_examples(examples))):
            step([[stacked(layout.micro_batches([batch]))]], number)

    if not layout.grids:
        play(job["sample"][:BATCH_SIZE])
    return play


def predict(job: Job) -> Play:
    options = FineTuningOptions()
    inference = Inference(load_backend(LoadOptions(model=job["model"])).network, Devices(options))
    batch_tokens = options.predict_batch_size * options.max_seq_length
    inference(_examples(job["sample"]), batch_tokens)  # Compiles.
    return lambda examples: inference(_examples(examples), batch_tokens)


def respond(job: Job) -> Play:
    classifier = bertkit.load(job["model"])
    classifier.predict("A first call.")
    return lambda lines: [classifier.predict(line) for line in lines]


def tokenize(job: Job) -> Play:
    vocabulary = Vocabulary.from_file(job["vocab_file"])
    tokenizers = [bertkit.Tokenizer(vocabulary) for _ in job["rounds"]]
    return lambda number: list(map(tokenizers[number].encode, job["lines"]))


if __name__ == "__main__":
    matrix = tf.random.normal((MATRIX_SIZE, MATRIX_SIZE))
    # XLA has kernels of its own, which may be the machine's best.
    compiled = tf.function(tf.matmul, jit_compile=True)
    contestants = {each.__name__: each for each in (train, predict, respond, tokenize)}
    take_turns(contestants, lambda: matrix @ matrix, lambda: compiled(matrix, matrix).numpy())
