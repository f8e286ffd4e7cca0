"""Fine-tuning (section 3.2 of the paper): what all tasks share. A task is a subclass."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from core.errors import InputError, listing, log
from core.lazy_import import import_by_name
from core.parallel import in_parts
from core.progress import Progress
from data.batches.examples import Example
from data.batches.order import ShuffledExamples
from data.tokenization.readability import require_readable
from data.tokenization.tokenizer import Tokenizer, warn_if_mostly_unknown
from devices.replicas import Devices
from inference.backend import Backend, Outputs
from inference.evaluation import Evaluation, Runner
from inference.onnx_backend import OnnxBackend
from inference.packed_inference import Inference
from inference.weights import load_encoder
from model_io.metadata import ModelMetadata
from model_io.model_spec import ModelSpec, Overrides, resolve
from model_io.stored_model import StoredModel
from model_io.trained_model import TrainedModel
from modeling.config import BertConfig
from modeling.task_model import TaskModel
from tasks.common.calibration import fit_each_label, fit_temperature
from tasks.common.elmo import load_rtl_encoder, starting_models
from tasks.common.held_out import groups_duplicates, read_training_keys, write_training_keys
from tasks.common.options import FineTuningOptions
from tasks.common.start_models import (
    choose_models,
    load_output_layer,
    output_order,
    reuse_output_layer,
)
from tasks.common.task_data import TaskData
from training.job import Job
from training.optimizer import WarmupThenDecay
from training.plan import Plan, Validation
from training.resume import describe_run

OptionsT = TypeVar("OptionsT", bound=FineTuningOptions)


class FineTuningTask(Job[OptionsT]):
    """A subclass names its `head`, and defines `read`. All input is checked before long work."""

    # Flags of its own that decide what a run learns, and so are stored with it.
    recipe_flags: ClassVar[tuple[str, ...]] = ()
    data: TaskData
    # The outputs whose weights come from the start model.
    kept_outputs: Sequence[int] = ()
    # Whether a dev row whose label the model lacks counts as wrong, where the task can score it.
    scores_unknown_labels = False
    _rtl_start: StoredModel | None = None

    @abc.abstractmethod
    def read(self, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
        """Reads the files. The metadata is that of the model to run, and empty when training."""

    def prepare(self) -> None:
        models = self.models = self.choose_models()
        spec = models[0].spec if models else resolve(None, Overrides.of(self.options))
        metadata = self.reading_metadata(spec)
        options = self.options = self.options.inheriting(metadata.input_settings)
        for each in [spec, *(model.spec for model in models[1:])]:
            _check_spec(each, options)
        for model in models[1:]:
            _check_same_tokenizer(model, models[0])
        data = self.data = self.read(spec.tokenizer, metadata)
        _check_examples(data, spec)

        if options.do_train:
            start, self._rtl_start = starting_models(models, options.can_join_directions)
            self.data = self.data_to_train_on(spec)
            self.plan = self.make_plan(start.spec if start else spec, start)
        elif self.head.has_weights:
            for model in models:
                self._check_outputs(model)
        sources = self.data.train.sources if self.data.train else ()
        keys = {key for source in sources for key in source.keys}
        self.evaluation = Evaluation(
            data.dev,
            data.test,
            options.eval_batch_size * options.max_seq_length,
            options.predict_batch_size * options.max_seq_length,
            data.softmax_axis,
            keys.union(*(read_training_keys(model.folder) for model in models)),
        )

    def choose_models(self) -> list[StoredModel]:
        """Opens the models to start from or to run."""
        max_starts = 2 if self.options.can_join_directions else 1
        return choose_models(self.options, self.head, max_starts if self.options.do_train else None)

    def reading_metadata(self, spec: ModelSpec) -> ModelMetadata:
        """Returns the metadata for `read`. Its input settings replace the flags' defaults."""
        return ModelMetadata() if self.options.do_train else self.models[0].metadata_for(self.head)

    def data_to_train_on(self, spec: ModelSpec) -> TaskData:
        """Returns the data with the head, and the part of the training set, that flags ask for."""
        data, options = self.data, self.options
        assert data.train is not None
        settings = data.head_settings | options.head_settings(spec.config.num_hidden_layers)
        if self._rtl_start:
            settings["has_rtl_encoder"] = True
        train = data.train.part(options.max_train_examples)
        return replace(data, train=train, head_settings=settings)

    def make_plan(self, spec: ModelSpec, start: StoredModel | None) -> Plan:
        data, train, options = self.data, self.data.train, self.options
        assert train is not None
        steps_per_epoch = train.epoch_size / options.train_batch_size
        num_steps = int(steps_per_epoch * options.num_train_epochs)
        if num_steps < 1 and not options.learns_without_steps:
            raise InputError(
                f"{train.epoch_size} examples for --num_train_epochs={options.num_train_epochs} "
                "do not fill one step. Raise it, or lower "
                f"--train_batch_size={options.train_batch_size}."
            )
        num_warmup_steps = int(num_steps * options.warmup_proportion)
        run = describe_run(
            start,
            train.fingerprint,
            options,
            num_steps=num_steps,
            num_warmup_steps=num_warmup_steps,
            keep_best=options.keep_best,
            patience=options.early_stopping_patience,
            freeze_layers=options.freeze_layers,
            class_weights=train.class_weights,
            epoch_size=train.epoch_size,
            is_part=train.is_part,
            main_metric=data.main_metric,
            **data.input_settings,
            **{name: getattr(options, name) for name in self.recipe_flags},
        )
        run["groups_duplicates"] = groups_duplicates(options, ModelMetadata())
        as_in_0_1 = {"data": train.old_fingerprint}
        if self._rtl_start:
            run["rtl_start"] = self._rtl_start.weights.fingerprint()
            as_in_0_1["rtl_start"] = self._rtl_start.weights.old_fingerprint()
        metadata = ModelMetadata(
            spec.do_lower_case,
            self.head.name,
            data.name,
            data.labels,
            data.input_settings | data.output_settings,
            data.head_settings,
            run=run,
        )
        every = steps_per_epoch if options.eval_every_steps is None else options.eval_every_steps
        validation = None
        if data.dev and every and num_steps:
            patience = options.early_stopping_patience
            validation = Validation(every, data.main_metric, options.keep_best, patience)
        stream = ShuffledExamples(train.examples, options.random_seed)
        schedule = WarmupThenDecay(options.learning_rate, num_steps, num_warmup_steps)
        return Plan(
            stream, num_steps, schedule, spec, metadata, start, validation, as_in_0_1=as_in_0_1
        )

    def network(self) -> Callable[..., Any]:
        """Returns the network's class."""
        return import_by_name(self.head.network)

    def build(self, config: BertConfig, **settings: Any) -> TaskModel:
        return self.network()(
            config,
            num_outputs=self.data.num_outputs,
            scope=self.head.scope,
            frozen_layers=self.options.freeze_layers,
            **settings,
        )

    def initialize(self, network: Any) -> None:
        assert self.plan is not None
        if self.data.start_bias is not None:
            network.head.bias.assign(self.data.start_bias.astype(np.float32))
        if self.plan.start:
            self.load_start(network, self.plan.start)
        else:
            log.warning("no --init_checkpoint, so the model starts from random weights.")

    def load_start(self, network: Any, start: StoredModel) -> None:
        load_encoder(network, start, will_train=True)
        self.kept_outputs = reuse_output_layer(network, start, self.head, self.data)
        if self._rtl_start:
            load_rtl_encoder(network, self._rtl_start)

    def write_files(self) -> None:
        write_training_keys(self.options.output_dir, self.evaluation.training_keys)

    def after_training(self, inference: Inference, metadata: ModelMetadata) -> ModelMetadata:
        """Notes the dev set and calibrates on it, in the output layer, which every export has."""
        if not self.data.dev:
            return metadata
        dev, batch_tokens = self.data.dev[0], self.evaluation.dev_batch_tokens
        metadata = replace(metadata, run={**(metadata.run or {}), "dev": dev.fingerprint})
        if not dev.calibrated(metadata):
            return metadata
        logits, targets = dev.labelled_logits(lambda examples: inference(examples, batch_tokens))
        fit = fit_each_label if targets.ndim > 1 else fit_temperature
        scale, shift, thresholds = fit(logits, targets)
        layer, factors = inference.model.head, np.asarray(scale, np.float32)
        layer.kernel.assign(layer.kernel.numpy() * factors.reshape(-1, 1))
        layer.bias.assign(layer.bias.numpy() * factors + np.asarray(shift, np.float32))
        log.info("The probabilities are calibrated on the dev set.")
        return replace(metadata, thresholds=thresholds)

    def load(self, network: Any, model: StoredModel) -> None:
        load_encoder(network, model, will_train=False)
        order = output_order(model, self.head, self.data)
        load_output_layer(network, model, dict(enumerate(order)))

    def runner(self, model: StoredModel, devices: Devices) -> Runner:
        if not model.is_export:
            return super().runner(model, devices)
        run = self.backend_runner(OnnxBackend(TrainedModel.of(model, self.head)))

        def with_progress(examples: Sequence[Example], batch_tokens: int, name: str) -> Outputs:
            with Progress(name, len(examples), "examples") as progress:
                parts = in_parts(progress.counting(examples))
                return [output for part in parts for output in run(part, batch_tokens, name)]

        return with_progress

    def backend_runner(self, backend: Backend) -> Runner:
        """Returns a function that computes a back end's outputs, in the task's order."""
        order = output_order(backend.model.stored, self.head, self.data)
        return lambda examples, *_: [logits[:, order] for logits in backend.outputs(examples)]

    def metadata_of(self, model: StoredModel) -> ModelMetadata:
        if not (self.data.labels and (thresholds := model.metadata.thresholds)):
            return model.metadata
        order = output_order(model, self.head, self.data)
        return replace(model.metadata, thresholds=tuple(thresholds[index] for index in order))

    def _check_outputs(self, model: StoredModel) -> None:
        output_order(model, self.head, self.data)
        labels = self.data.labels
        if labels and set(model.metadata.labels or ()) != set(labels):
            log.info("The outputs of %s are read as %s.", model.name, listing(labels))
        if model.metadata.task not in (None, self.data.name):
            log.info("%s was trained on %s.", model.name, model.metadata.task)


def _check_spec(spec: ModelSpec, options: FineTuningOptions) -> None:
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


def _check_examples(data: TaskData, spec: ModelSpec) -> None:
    parts = {split.name: split.examples for split in [*data.dev, *data.test]}
    if data.train:
        parts["the training data"] = data.train.examples
        texts = (text for source in data.train.sources for text in source.texts)
        require_readable(texts, spec.tokenizer, "the training data")
    for name, examples in parts.items():
        warn_if_mostly_unknown((example.token_ids for example in examples), spec.tokenizer, name)
        spec.check_segments(examples)
