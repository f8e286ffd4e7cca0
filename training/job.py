"""The story of every run, be it pre-training or fine-tuning: `run_job`."""

import dataclasses
import gc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from core.errors import log
from core.shared_options import TrainingOptions
from data.batches.examples import Example
from devices.replicas import Devices
from inference.backend import Outputs
from inference.error_analysis import ErrorAnalysis
from inference.evaluation import Evaluation, Scores, Split, scores_of, shown
from inference.packed_inference import Inference
from inference.weights import creating_weights
from model_io.metadata import ModelMetadata
from model_io.stored_model import StoredModel, open_model
from model_io.task_spec import TaskSpec
from modeling.task_models import TaskModel
from training.dry_run import estimate
from training.loop import Trainer
from training.plan import Plan
from training.reporter import Reporter
from training.resume import continued_card
from training.run_folder import RunFolder


class Job(NamedTuple):
    """What a task hands over once it has read and checked its input."""

    head: TaskSpec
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
    # For an ONNX export, what `Inference` is for a network.
    run_export: Callable[[StoredModel], Callable[..., Outputs]] | None = None
    # Whether the model has a dev score before it is trained.
    scores_the_start: bool = False
    # Each gets the network, and a function from examples to its outputs or those of a method.
    # The first goes before training. The second goes after it, and returns changes to the card.
    start_head: Callable[[Any, Callable[..., Outputs]], ErrorAnalysis | None] | None = None
    calibrate: Callable[[Any, Callable[..., Outputs]], dict[str, Any]] | None = None


def run_job(options: TrainingOptions, prepare: Callable[[], Job]) -> Scores:
    """Trains, scores and predicts, as the options ask. Returns the scores."""
    devices = Devices(options)
    job = prepare()
    options = job.options or options
    folder = RunFolder(options.output_dir)
    reporter = Reporter(folder.path if devices.is_chief else None, options, job.evaluation)

    with folder.claimed(devices.is_chief and not options.dry_run), devices.at_work():
        if job.plan is None:
            return _run_models(job, job.models, devices, reporter)

        plan = dataclasses.replace(job.plan, metadata=continued_card(folder, job.plan, job.head))
        if plan.metadata.global_step is not None and not options.dry_run:
            log.info("The run in %s is finished, so there is nothing to train.", folder.path)
            if devices.is_chief and plan.metadata != ModelMetadata.read(folder.path):
                plan.metadata.write(folder.path)
            return _run_models(job, [open_model(folder.path)], devices, reporter)

        with creating_weights(devices, options.random_seed):
            network = job.build(
                plan.spec.config,
                recompute_activations=options.recompute_activations,
                will_be_loaded=plan.start is not None,
                dtype=devices.dtype_policy,
                **plan.metadata.head_settings,
            )
        job.start(network)
        evaluation = job.evaluation
        if options.dry_run:
            return estimate(network, devices, options, plan, evaluation)

        inference = Inference(network, devices)

        def score_dev() -> Scores:
            return scores_of(evaluation.dev, evaluation.outputs(inference, dev_only=True))

        def run(examples: Sequence[Example], method: Any = None) -> Outputs:
            runner = Inference(network, devices, method) if method else inference
            return runner(examples, evaluation.dev_batch_tokens, "Reading the examples")

        analysis = job.start_head(network, run) if job.start_head else None
        before = score_dev() if job.scores_the_start else {}
        if before:
            log.info("Before training: %s", shown(before))
        trainer = Trainer(network, devices, options, plan, score_dev)
        step = trainer.train(lambda: job.calibrate(network, run) if job.calibrate else {})
        scores = reporter.score(evaluation.outputs(inference), step, before, analysis)
        is_logged = plan.validation and plan.validation.keep_best
        if evaluation.dev and not is_logged:
            trainer.metrics.write_results(scores)
        reporter.write_page(warns=True)
        return scores


def _run_models(
    job: Job, models: Sequence[StoredModel], devices: Devices, reporter: Reporter
) -> Scores:
    def outputs_of(model: StoredModel) -> dict[Split, Outputs]:
        if model.is_export and job.run_export:
            return job.evaluation.outputs(job.run_export(model), to_average=len(models) > 1)
        gc.collect()  # Keras layers hold cycles, so the model before this one may linger.
        with creating_weights(devices, seed=0):
            network = job.build(
                model.spec.config,
                will_be_loaded=True,
                dtype=devices.dtype_policy,
                **model.metadata.head_settings,
            )
        job.load(network, model)
        return job.evaluation.outputs(Inference(network, devices), to_average=len(models) > 1)

    outputs = job.evaluation.average(list(map(outputs_of, models)))
    scores = reporter.score(outputs, models[0].global_step)
    reporter.write_page(warns=False)
    return scores
