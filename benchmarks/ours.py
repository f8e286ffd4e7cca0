"""bertkit as a contestant, through the same code as its commands."""

# ruff: noqa: E402
from cli.console import import_tensorflow_quietly
from tasks.loading import load_backend, predictor_for

import_tensorflow_quietly()

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import bertkit
from benchmarks.protocol import (
    BATCH_SIZE,
    MATRIX_SIZE,
    MAX_SEQ_LENGTH,
    VECTORS,
    Job,
    in_batches,
    take_turns,
)
from core.shared_options import LoadOptions
from data.batches.examples import Example
from data.batches.order import ExampleStream, ShuffledExamples
from data.tokenization.vocabulary import Vocabulary
from devices.replicas import Devices
from inference.packed_inference import Inference
from inference.sentences import SentenceEncoder
from inference.weights import load_encoder
from model_io.stored_model import open_model
from modeling.embedder import Embedder
from modeling.fine_tuning import BertForSequenceClassification
from modeling.pretraining import BertForPreTraining
from modeling.sentence_settings import SentenceSettings
from modeling.task_model import TaskModel
from tasks.common.options import FineTuningOptions
from tasks.embedding.options import EmbedderOptions
from tasks.embedding.text_sets import MATCHES, SCORED, TextSet, TextSets, TextSetStream
from training.input_pipeline import InputPipeline, stacked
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
        model = BertForSequenceClassification(
            stored.spec.config, job["num_labels"], will_be_loaded=True, dtype=devices.dtype_policy
        )
        load_encoder(model, stored, will_train=True)
    else:
        model = BertForPreTraining(
            bertkit.BertConfig.from_dict(job["config"]), dtype=devices.dtype_policy
        )
    stream = ShuffledExamples(_examples(job["sample"] + [e for r in job["rounds"] for e in r]), 0)
    stream.max_sizes = dataclasses.replace(
        stream.max_sizes, has_masked_lm=isinstance(model, BertForPreTraining)
    )
    pipeline = InputPipeline(stream, model.config, options, devices, job["num_steps"])
    step = TrainingStep(model, devices, options, WarmupThenDecay(2e-5, 10**6, 0), pipeline)

    _warm_up(step, pipeline, stream)

    def play(examples: list[dict[str, Any]]) -> None:
        for number, batch in enumerate(in_batches(_examples(examples))):
            step([[stacked(pipeline.bucket_plan.micro_batches([batch]))]], number)

    return play


def train_embedder(job: Job) -> Play:
    """The rounds' rows in their given order. Compiling falls into the start, with a rate of 0."""
    options = EmbedderOptions(train_batch_size=BATCH_SIZE)
    devices, stored = Devices(options), open_model(job["model"])
    config, sentence = stored.spec.config, stored.metadata.sentence or SentenceSettings()
    model = Embedder(config, sentence, BATCH_SIZE, is_scored=job["is_scored"], will_be_loaded=True)
    load_encoder(model, stored, will_train=False)
    rows = [TextSet(tuple(texts), score) for each in job["rounds"] for texts, score in each]
    encode = SentenceEncoder(stored.spec.tokenizer, sentence, MAX_SEQ_LENGTH)
    stream = TextSetStream(
        TextSets(SCORED if job["is_scored"] else MATCHES, rows), encode, BATCH_SIZE, 0
    )
    stream._order = functools.lru_cache(lambda _: np.arange(len(rows)))
    num_steps = len(rows) // BATCH_SIZE
    pipeline = InputPipeline(stream, config, options, devices, num_steps)
    schedule = WarmupThenDecay(job["learning_rate"], num_steps, num_steps // 10)
    step = TrainingStep(model, devices, options, schedule, pipeline)
    _warm_up(step, pipeline, stream, at_step=num_steps)
    for slot in step.slots().values():
        slot.assign(tf.zeros_like(slot))
    steps = enumerate(pipeline.ahead(range(num_steps)))

    def play(rows: Any) -> object:
        if rows == VECTORS:
            outputs = Inference(model, devices)([encode([text], None) for text in job["dev"]], 1024)
            return np.concatenate(outputs).tolist()
        for number, shares in itertools.islice(steps, len(rows) // BATCH_SIZE):
            step([shares], number)
        return None

    return play


def _warm_up(
    step: TrainingStep, pipeline: InputPipeline, stream: ExampleStream, at_step: int = 0
) -> None:
    """Compiles each shape or, if nothing is compiled, takes a step."""
    bucket_plan = pipeline.bucket_plan
    for bucket in bucket_plan.buckets:
        step([[stacked(bucket_plan.filled([[stream.take([0])]], bucket))]], at_step)
    if not bucket_plan.buckets:
        step(list(pipeline.ahead([0])), at_step)


def embed(job: Job) -> Play:
    backend = load_backend(LoadOptions(model=job["model"]), xla="auto")
    embedder = predictor_for(backend.model, backend)
    embedder.embed(job["sample"])
    return embedder.embed


def predict(job: Job) -> Play:
    backend = load_backend(LoadOptions(model=job["model"]), xla="auto")
    backend.outputs(_examples(job["sample"]))  # Compiles.
    return lambda examples: backend.outputs(_examples(examples))


def predict_export(job: Job) -> Play:
    return predict(job | {"model": job["export"]})


def respond(job: Job) -> Play:
    classifier = bertkit.load(job["model"])
    classifier.predict("A first call.")
    return lambda lines: [classifier.predict(line) for line in lines]


def respond_export(job: Job) -> Play:
    return respond(job | {"model": job["export"]})


def tokenize(job: Job) -> Play:
    vocabulary = Vocabulary.from_file(job["vocab_file"])
    tokenizers = [bertkit.Tokenizer(vocabulary) for _ in job["rounds"]]
    return lambda number: list(map(tokenizers[number].encode, job["lines"]))


if __name__ == "__main__":
    matrix = tf.random.normal((MATRIX_SIZE, MATRIX_SIZE))
    # XLA has kernels of its own, which may be the machine's best.
    compiled = tf.function(tf.matmul, jit_compile=True)
    of_models = (predict, predict_export, respond, respond_export)
    contestants = {
        each.__name__: each for each in (train, train_embedder, embed, *of_models, tokenize)
    }
    take_turns(contestants, lambda: matrix @ matrix, lambda: compiled(matrix, matrix).numpy())
