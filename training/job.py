"""The story of every run, be it pre-training or fine-tuning: `run_job`."""

import dataclasses
import gc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from core.errors import log
from core.shared_options import TrainingOptions
from modeling.task_models import TaskModel
from runtime.backends import Outputs
from runtime.backends.inference import Inference
from runtime.backends.weights import creating_weights
from runtime.devices import Devices
from runtime.evaluation import Evaluation, Scores, Split, scores_of, shown
from runtime.head import Head
from runtime.stored.model_card import ModelCard
from runtime.stored.stored_model import StoredModel, open_model
from training.continuation import continued_card
from training.dry_run import estimate
from training.loop import Trainer
from training.plan import Plan
from training.run_folder import RunFolder


class Job(NamedTuple):
    """What a task hands over once it has read and checked its input."""

    head: Head
    # Makes the network, from a config and keywords: its head's settings, and TaskModel's own.
    build: Callable[..., TaskModel]
    # Gives a network the weights that training starts from.
    start: Callable[[Any], None]
    # Gives it all the weights of a trained model.
    load: Callable[[Any, StoredModel], None]
    evaluation: Evaluation
    # Without a plan, the job runs these models. Several are an ensemble.
    plan: Plan | None
    models: Sequence[StoredModel]
    # The options to train with, if the job has filled some in.
    options: TrainingOptions | None = None
    # Whether the model has a dev score before it is trained.
    scores_the_start: bool = False


def run_job(options: TrainingOptions, prepare: Callable[[], Job]) -> Scores:
    """Trains, scores and predicts, as the options ask. Returns the scores."""
    devices = Devices(options)
    job = prepare()
    options = job.options or options
    folder = RunFolder(options.output_dir)
    reports_to = folder.path if devices.is_chief else None

    with folder.claimed(devices.is_chief and not options.dry_run), devices.at_work():
        if job.plan is None:
            return _run_models(job, job.models, devices, reports_to)

        plan = dataclasses.replace(job.plan, card=continued_card(folder, job.plan, job.head))
        if plan.card.global_step is not None and not options.dry_run:
            log.info("The run in %s is finished, so there is nothing to train.", folder.path)
            if devices.is_chief and plan.card != ModelCard.read(folder.path):
                plan.card.write(folder.path)
            return _run_models(job, [open_model(folder.path)], devices, reports_to)

        with creating_weights(devices, options.random_seed):
            network = job.build(
                plan.spec.config,
                recompute_activations=options.recompute_activations,
                will_be_loaded=plan.start is not None,
                dtype=devices.dtype_policy,
                **plan.card.head_settings,
            )
        job.start(network)
        evaluation = job.evaluation
        if options.dry_run:
            return estimate(network, devices, options, plan, evaluation)

        inference = Inference(network, devices)

        def score_dev() -> Scores:
            return scores_of(evaluation.dev, evaluation.outputs(inference, dev_only=True))

        before = score_dev() if job.scores_the_start else {}
        if before:
            log.info("Before training: %s", shown(before))
        trainer = Trainer(network, devices, options, plan, score_dev)
        step = trainer.train()
        scores = evaluation.report(evaluation.outputs(inference), step, reports_to, before)
        is_logged = plan.validation and plan.validation.keep_best
        if evaluation.dev and not is_logged:
            trainer.metrics.write_results(scores)
        return scores


def _run_models(
    job: Job, models: Sequence[StoredModel], devices: Devices, reports_to: str | None
) -> Scores:
    def outputs_of(model: StoredModel) -> dict[Split, Outputs]:
        gc.collect()  # Keras layers hold cycles, so the model before this one may linger.
        with creating_weights(devices, seed=0):
            network = job.build(
                model.spec.config,
                will_be_loaded=True,
                dtype=devices.dtype_policy,
                **model.card.head_settings,
            )
        job.load(network, model)
        return job.evaluation.outputs(Inference(network, devices), to_average=len(models) > 1)

    outputs = job.evaluation.average(list(map(outputs_of, models)))
    return job.evaluation.report(outputs, models[0].global_step, reports_to)
