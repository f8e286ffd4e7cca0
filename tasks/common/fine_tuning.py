"""Running any fine-tuning task: train, score and predict, as the options ask."""

import dataclasses
import gc
from collections.abc import Callable
from typing import TypeVar

from core.errors import InputError, listing, log
from data.batches.order import ShuffledExamples
from data.tokenization.tokenizer import Tokenizer, warn_if_mostly_unknown
from modeling.token_models import TokenModel
from runtime.backends.inference import Inference, Outputs
from runtime.devices import Devices
from runtime.results import report, scores_of
from runtime.stored.model_card import ModelCard
from runtime.stored.model_spec import Blueprint, settle
from runtime.stored.stored_model import Source, open_source
from tasks.common.ensemble import average, check_members
from tasks.common.options import FineTuningOptions
from tasks.common.output_layer import (
    choose_sources,
    creating_weights,
    load_encoder,
    load_head,
    output_order,
)
from tasks.common.task_data import Scores, Split, Task
from tasks.common.two_directions import holds_both, in_reading_order, load_rtl_encoder
from training.continuation import continued_card, describe_run
from training.dry_run import estimate
from training.loop import Plan, Trainer, Validation
from training.optimizer import WarmupThenDecay
from training.run_folder import RunFolder

OptionsT = TypeVar("OptionsT", bound=FineTuningOptions)

# Reads a task's files. The card is that of the model to run, and empty when training.
TaskReader = Callable[[OptionsT, Tokenizer, ModelCard], Task]


def fine_tune(options: OptionsT, head: str, read_task: TaskReader[OptionsT]) -> Scores:
    """Returns the scores. All input is checked before any long work."""
    devices = Devices(options)
    sources = choose_sources(options, head)
    card = ModelCard() if options.do_train else sources[0].card_for(head)
    options = options.inheriting(card.input_settings)
    blueprints = [_blueprint(options, source) for source in sources] or [_blueprint(options, None)]
    tokenizer = blueprints[0].tokenizer()
    check_members(sources, blueprints)
    task = read_task(options, tokenizer, card)
    _check_input(task, tokenizer, blueprints[0])
    folder = RunFolder(options.output_dir)
    if options.do_train:
        start, blueprint, rtl_start = next(iter(sources), None), blueprints[0], None
        if len(sources) > 1:
            start, blueprint, rtl_start = in_reading_order(sources, blueprints)
        elif holds_both(start) and options.can_join_directions:
            rtl_start = start
        elif holds_both(start):
            log.warning("without --feature_layers, the right-to-left model is left behind.")
        task = _as_flags_ask(task, options, blueprint, joins_directions=bool(rtl_start))
        with folder.claimed(devices.is_chief and not options.dry_run), devices.at_work():
            member = _Member(options, head, task, blueprint, devices)
            return member.train_and_report(start, rtl_start)

    for source in sources:
        output_order(source, task)
        if task.labels and set(source.card.labels or ()) != set(task.labels):
            log.info("The outputs of %s are read as %s.", source.name, listing(task.labels))
        if source.card.task not in (None, task.name):
            log.info("%s was trained on %s.", source.name, source.card.task)

    def outputs_of(source: Source, blueprint: Blueprint) -> dict[Split, Outputs]:
        as_trained = dataclasses.replace(task, head_settings=source.card.head_settings)
        return _Member(options, head, as_trained, blueprint, devices).load(source).run_splits()

    with folder.claimed(devices.is_chief), devices.at_work():
        members = map(outputs_of, sources, blueprints)
        outputs = average(members, task.softmax_axis) if len(sources) > 1 else next(members)
        reports_to = folder.path if devices.is_chief else None
        return report(task, outputs, sources[0].global_step, reports_to)


class _Member:
    """One model, alone or in an ensemble. Its memory is freed when it goes."""

    def __init__(
        self,
        options: FineTuningOptions,
        head: str,
        task: Task,
        blueprint: Blueprint,
        devices: Devices,
    ) -> None:
        self._options, self._head, self._task = options, head, task
        self._blueprint, self._devices = blueprint, devices
        gc.collect()  # Keras layers hold cycles, so the member before this one may linger.
        with creating_weights(devices, options.random_seed):
            self._model = task.model_type(
                blueprint.config,
                task.num_outputs,
                recompute_activations=options.recompute_activations and options.do_train,
                frozen_layers=options.freeze_layers,
                dtype=devices.dtype_policy,
                **task.head_settings,
            )
        self._inference = Inference(self._model, devices)

    def load(self, source: Source, will_train: bool = False) -> "_Member":
        load_encoder(self._model, source, will_train)
        load_head(self._model, source, self._head, self._task, will_train)
        return self

    def run_splits(self) -> dict[Split, Outputs]:
        return {
            split: self._run(split) for split in dict.fromkeys([*self._task.dev, *self._task.test])
        }

    def train_and_report(self, source: Source | None, rtl_source: Source | None) -> Scores:
        folder = self._options.output_dir
        reports_to = folder if self._devices.is_chief else None
        plan = self._plan(source, rtl_source)
        if plan.card.global_step is not None and not self._options.dry_run:
            log.info("The run in %s is finished, so there is nothing to train.", folder)
            self.load(open_source(folder))
            return report(self._task, self.run_splits(), plan.card.global_step, reports_to)
        if source is None:
            log.warning("no --init_checkpoint, so the model starts from random weights.")
        else:
            self.load(source, will_train=True)
        if rtl_source:
            assert isinstance(self._model, TokenModel)
            load_rtl_encoder(self._model, rtl_source)
        if self._options.dry_run:
            dev = [example for split in self._task.dev for example in split.examples]
            others = (split for split in self._task.test if split not in self._task.dev)
            test = [example for split in others for example in split.examples]
            return estimate(self._model, self._devices, self._options, plan, dev, test)
        trainer = Trainer(self._model, self._devices, self._options, plan)
        step = trainer.train()
        scores = report(self._task, self.run_splits(), step, reports_to)
        if self._task.dev and not self._options.keep_best:
            trainer.metrics.write_results(scores)
        return scores

    def _run(self, split: Split) -> Outputs:
        options = self._options
        is_test = split in self._task.test
        batch_size = options.predict_batch_size if is_test else options.eval_batch_size
        return self._inference(split.examples, batch_size * options.max_seq_length, split.name)

    def _plan(self, source: Source | None, rtl_source: Source | None) -> Plan:
        options, task = self._options, self._task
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
            source,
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
        if rtl_source:
            run["rtl_start"] = rtl_source.weights.fingerprint()
        card = ModelCard(
            self._blueprint.do_lower_case,
            self._head,
            task.name,
            task.labels,
            task.input_settings,
            task.head_settings,
            run=run,
        )
        return Plan(
            ShuffledExamples(task.train.examples, options.random_seed),
            num_steps,
            WarmupThenDecay(options.learning_rate, num_steps, num_warmup_steps),
            self._blueprint,
            continued_card(RunFolder(options.output_dir), card, self._blueprint, source),
            self._validation(steps_an_epoch),
        )

    def _validation(self, steps_an_epoch: float) -> Validation | None:
        options, task = self._options, self._task
        interval = steps_an_epoch if options.eval_every_steps is None else options.eval_every_steps
        if not task.dev or not interval:
            return None
        return Validation(
            lambda: scores_of(task.dev, {split: self._run(split) for split in task.dev}),
            lambda step: step // interval > (step - 1) // interval,
            task.main_metric,
            options.keep_best,
            options.early_stopping_patience,
        )


def _blueprint(options: FineTuningOptions, source: Source | None) -> Blueprint:
    blueprint = settle(
        source, options.bert_config_file, options.vocab_file, options.typed("do_lower_case")
    )
    blueprint.check_length(options.max_seq_length)
    if (options.freeze_layers or 0) > blueprint.config.num_hidden_layers:
        raise InputError(
            f"--freeze_layers={options.freeze_layers}, but the model has only "
            f"{blueprint.config.num_hidden_layers} layers."
        )
    return blueprint


def _as_flags_ask(
    task: Task, options: FineTuningOptions, blueprint: Blueprint, joins_directions: bool
) -> Task:
    """The task with the head, and the part of its training set, that the flags ask for."""
    assert task.train is not None
    settings = task.head_settings | options.head_settings(blueprint.config.num_hidden_layers)
    if joins_directions:
        settings["has_rtl_encoder"] = True
    train = task.train.part(options.max_train_examples)
    return dataclasses.replace(task, train=train, head_settings=settings)


def _check_input(task: Task, tokenizer: Tokenizer, blueprint: Blueprint) -> None:
    parts = {split.name: split.examples for split in [*task.dev, *task.test]}
    if task.train:
        parts["the training data"] = task.train.examples
    for name, examples in parts.items():
        warn_if_mostly_unknown((example.token_ids for example in examples), tokenizer, name)
        blueprint.check_segments(examples)
