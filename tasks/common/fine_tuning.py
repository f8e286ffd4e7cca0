"""Any fine-tuning task as a job. All input is checked before any long work."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from core.errors import InputError, listing, log
from core.lazy_import import import_by_name
from data.batches.order import ShuffledExamples
from data.tokenization.tokenizer import Tokenizer, warn_if_mostly_unknown
from inference.backend import Outputs
from inference.evaluation import Evaluation, Scores
from inference.onnx_backend import OnnxBackend
from inference.weights import load_encoder
from model_io.metadata import ModelMetadata
from model_io.model_spec import ModelSpec, Overrides, resolve
from model_io.stored_model import StoredModel
from model_io.task_spec import TaskSpec
from model_io.trained_model import TrainedModel
from modeling.task_models import FineTuningModel
from tasks.common.choosing_models import choose_models
from tasks.common.elmo import load_rtl_encoder, starting_models
from tasks.common.options import FineTuningOptions
from tasks.common.output_layer import load_output_layer, output_order, reuse_output_layer
from tasks.common.task_data import TaskData
from training.job import Job, run_job
from training.optimizer import WarmupThenDecay
from training.plan import Plan, Validation
from training.resume import describe_run

OptionsT = TypeVar("OptionsT", bound=FineTuningOptions)

# Reads a task's files. The card is that of the model to run, and empty when training.
TaskReader = Callable[[OptionsT, Tokenizer, ModelMetadata], TaskData]


# Changes a model before training starts from it.
Adapter = Callable[[StoredModel], StoredModel]


def fine_tune(
    options: OptionsT, head: TaskSpec, read_task: TaskReader[OptionsT], adapt: Adapter | None = None
) -> Scores:
    return run_job(options, lambda: _prepare(options, head, read_task, adapt))


def _prepare(
    options: OptionsT, head: TaskSpec, read_task: TaskReader[OptionsT], adapt: Adapter | None
) -> Job:
    most_to_train = 2 if options.can_join_directions else 1
    models = choose_models(options, head, most_to_train if options.do_train else None)
    if adapt and options.do_train:
        models = list(map(adapt, models))
    metadata = ModelMetadata() if options.do_train else models[0].card_for(head)
    options = options.inheriting(metadata.input_settings)
    spec = models[0].spec if models else resolve(None, Overrides.of(options))
    check_spec(spec, options)
    for model in models[1:]:
        check_spec(model.spec, options)
        _check_same_tokenizer(model, models[0])
    task = read_task(options, spec.tokenizer, metadata)
    _check_examples(task, spec)

    plan, start, rtl_start = None, None, None
    if options.do_train:
        start, rtl_start = starting_models(models, options.can_join_directions)
        spec = start.spec if start else spec
        task = task.teach(task) if task.teach else task
        task = _as_flags_ask(task, options, spec, joins_directions=bool(rtl_start))
        plan = plan_training(options, head, task, spec, start, rtl_start)
    else:
        for model in models:
            _check_outputs(model, head, task)

    def load_start(network: Any) -> None:
        if task.start_bias is not None:
            network.head.bias.assign(task.start_bias.astype(np.float32))
        if start is None:
            log.warning("no --init_checkpoint, so the model starts from random weights.")
            return
        load_encoder(network, start, will_train=True)
        reuse_output_layer(network, start, head, task)
        if rtl_start:
            load_rtl_encoder(network, rtl_start)

    def order_for(model: StoredModel) -> list[int]:
        """The task takes up the model's thresholds too. An ensemble's average has none."""
        order, thresholds = output_order(model, head, task), model.metadata.thresholds
        if thresholds and not models[1:]:
            task.thresholds[:] = [thresholds[index] for index in order]
        return order

    def load(network: FineTuningModel, model: StoredModel) -> None:
        load_encoder(network, model, will_train=False)
        load_output_layer(network, model, order_for(model))

    def run_export(model: StoredModel) -> Callable[..., Outputs]:
        backend, order = OnnxBackend(TrainedModel.of(model, head)), order_for(model)
        return lambda examples, *_: [logits[:, order] for logits in backend.outputs(examples)]

    build = functools.partial(
        task.network or import_by_name(head.network),
        num_outputs=task.num_outputs,
        scope=head.scope,
        frozen_layers=options.freeze_layers,
    )
    evaluation = Evaluation(
        task.dev,
        task.test,
        options.eval_batch_size * options.max_seq_length,
        options.predict_batch_size * options.max_seq_length,
        task.softmax_axis,
    )
    job = Job(head, build, load_start, load, evaluation, plan, models, run_export=run_export)
    if task.start_head:
        job = job._replace(start_head=functools.partial(task.start_head, task))
    return job._replace(calibrate=functools.partial(_calibrate, task)) if task.calibrate else job


def _calibrate(
    task: TaskData, network: FineTuningModel, run: Callable[..., Outputs]
) -> dict[str, Any]:
    """The scale goes into the output layer, so every export has it."""
    assert task.calibrate is not None
    scale, shift, thresholds = task.calibrate(run)
    layer, factors = network.head, np.asarray(scale, np.float32)
    layer.kernel.assign(layer.kernel.numpy() * factors.reshape(-1, 1))
    layer.bias.assign(layer.bias.numpy() * factors + np.asarray(shift, np.float32))
    task.thresholds[:] = thresholds or ()
    tuned = ", and the thresholds are tuned on it, which flatters its scores" * bool(thresholds)
    log.info("The probabilities are calibrated on the dev set%s.", tuned)
    return {"thresholds": thresholds}


def plan_training(
    options: FineTuningOptions,
    head: TaskSpec,
    task: TaskData,
    spec: ModelSpec,
    start: StoredModel | None,
    rtl_start: StoredModel | None = None,
) -> Plan:
    assert task.train is not None
    steps_an_epoch = task.train.epoch_size / options.train_batch_size
    num_steps = int(steps_an_epoch * options.num_train_epochs)
    if num_steps < 1:
        raise InputError(
            f"{task.train.epoch_size} examples for --num_train_epochs="
            f"{options.num_train_epochs} do not fill one step. Raise it, or lower "
            f"--train_batch_size={options.train_batch_size}."
        )
    num_warmup_steps = int(num_steps * options.warmup_proportion)
    run = describe_run(
        start,
        task.train.fingerprint,
        options,
        num_steps=num_steps,
        num_warmup_steps=num_warmup_steps,
        keep_best=options.keep_best,
        patience=options.early_stopping_patience,
        freeze_layers=options.freeze_layers,
        class_weights=task.train.class_weights,
        epoch_size=task.train.epoch_size,
        is_part=task.train.is_part,
        main_metric=task.main_metric,
        **task.input_settings,
    )
    asked = ("calibrate", "fit_head")
    run["settings"] |= {name: getattr(options, name) for name in asked if hasattr(options, name)}
    if rtl_start:
        run["rtl_start"] = rtl_start.weights.fingerprint()
    metadata = ModelMetadata(
        spec.do_lower_case,
        head.name,
        task.name,
        task.labels,
        task.input_settings | task.output_settings,
        task.head_settings,
        run=run,
    )
    return Plan(
        ShuffledExamples(task.train.examples, options.random_seed),
        num_steps,
        WarmupThenDecay(options.learning_rate, num_steps, num_warmup_steps),
        spec,
        metadata,
        start,
        _validation(options, task, steps_an_epoch),
    )


def _validation(
    options: FineTuningOptions, task: TaskData, steps_an_epoch: float
) -> Validation | None:
    interval = steps_an_epoch if options.eval_every_steps is None else options.eval_every_steps
    if not task.dev or not interval:
        return None
    return Validation(
        lambda step: step // interval > (step - 1) // interval,
        task.main_metric,
        options.keep_best,
        options.early_stopping_patience,
    )


def _as_flags_ask(
    task: TaskData, options: FineTuningOptions, spec: ModelSpec, joins_directions: bool
) -> TaskData:
    """The task with the head, and the part of its training set, that the flags ask for."""
    assert task.train is not None
    settings = task.head_settings | options.head_settings(spec.config.num_hidden_layers)
    if joins_directions:
        settings["has_rtl_encoder"] = True
    train = task.train.part(options.max_train_examples)
    return dataclasses.replace(task, train=train, head_settings=settings)


def check_spec(spec: ModelSpec, options: FineTuningOptions) -> None:
    spec.check_length(options.max_seq_length)
    if (options.freeze_layers or 0) > spec.config.num_hidden_layers:
        raise InputError(
            f"--freeze_layers={options.freeze_layers}, but the model has only "
            f"{spec.config.num_hidden_layers} layers."
        )


def _check_same_tokenizer(model: StoredModel, first: StoredModel) -> None:
    ours, theirs = model.spec.tokenizer, first.spec.tokenizer
    if ours.do_lower_case != theirs.do_lower_case or not ours.vocabulary.same_as(theirs.vocabulary):
        raise InputError(
            f"{model.name} and {first.name} differ in vocabulary or casing. "
            "Models that work together must share both."
        )


def _check_examples(task: TaskData, spec: ModelSpec) -> None:
    parts = {split.name: split.examples for split in [*task.dev, *task.test]}
    if task.train:
        parts["the training data"] = task.train.examples
    for name, examples in parts.items():
        warn_if_mostly_unknown((example.token_ids for example in examples), spec.tokenizer, name)
        spec.check_segments(examples)


def _check_outputs(model: StoredModel, head: TaskSpec, task: TaskData) -> None:
    output_order(model, head, task)
    if task.labels and set(model.metadata.labels or ()) != set(task.labels):
        log.info("The outputs of %s are read as %s.", model.name, listing(task.labels))
    if model.metadata.task not in (None, task.name):
        log.info("%s was trained on %s.", model.name, model.metadata.task)
