"""Pre-training: masked LM and next-sentence prediction, or a one-way language model."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Sequence

import numpy as np

from core.errors import InputError, log
from core.files import expand_globs, fingerprint_of_items
from core.progress import Progress
from data.batches.examples import Example
from data.records.masking import Masker
from data.records.objectives import next_words
from data.records.record_files import RecordBlock, RecordFile, RecordIndex
from data.records.record_stream import ShuffledRecords
from modeling.config import BertConfig
from modeling.task_models import Pretrainer
from runtime.backends.inference import Inference, Outputs
from runtime.devices import Devices
from runtime.results import write_results
from runtime.stored.model_card import ModelCard
from runtime.stored.model_spec import Blueprint, settle
from runtime.stored.stored_model import Source, open_source
from tasks.common.output_layer import choose_sources, creating_weights, load_pretrainer
from tasks.common.task_data import Scores
from tasks.pretraining.options import ONE_WAY_OBJECTIVES, PretrainingOptions
from training.continuation import continued_card, describe_run
from training.dry_run import estimate
from training.loop import Plan, Trainer, Validation
from training.optimizer import WarmupThenDecay
from training.run_folder import RunFolder

_HEAD = "pretraining"
_INDEX_FILE = "record_index.json"


def run(options: PretrainingOptions) -> Scores:
    devices = Devices(options)
    source = next(iter(choose_sources(options, _HEAD)), None)
    blueprint = settle(
        source, options.bert_config_file, options.vocab_file, options.typed("do_lower_case")
    )
    index = RecordIndex(os.path.join(options.output_dir, _INDEX_FILE))
    files = _open_records(options, "input_file", index, blueprint.config)
    held_out = _open_records(options, "eval_file", index, blueprint.config)
    objective = _objective(options, [*files, *held_out], blueprint.config.direction)
    config = dataclasses.replace(blueprint.config, direction=_direction_of(objective))
    blueprint = dataclasses.replace(blueprint, config=config)
    read = functools.partial(_checked_examples, config=blueprint.config)
    examples = _evaluation_examples(options, held_out or files, read)
    if objective in ONE_WAY_OBJECTIVES:
        examples = [next_words(example, objective) for example in examples]

    folder = RunFolder(options.output_dir)
    with folder.claimed(devices.is_chief and not options.dry_run), devices.at_work():
        with creating_weights(devices, options.random_seed):
            model = Pretrainer(
                blueprint.config,
                objective == "mlm_nsp",
                recompute_activations=options.recompute_activations and options.do_train,
                dtype=devices.dtype_policy,
            )
        inference = Inference(model, devices)

        def score() -> Scores:
            batch_tokens = options.eval_batch_size * max(map(len, examples))
            outputs = inference(examples, batch_tokens, "Scoring")
            return _scores(examples, outputs, options.eval_batch_size, objective)

        trainer = None
        if options.do_train:
            plan = _plan(options, source, blueprint, files, objective, score)
            if options.dry_run:
                return estimate(model, devices, options, plan, examples)
            if plan.card.global_step is None:
                if source:
                    load_pretrainer(model, source, will_train=True)
                trainer = Trainer(model, devices, options, plan)
                if devices.is_chief:
                    index.save()
            else:
                log.info("The run in %s is finished, so there is nothing to train.", folder.path)
                source = open_source(folder.path)
        if trainer:
            step = trainer.train()
        else:
            assert source is not None
            load_pretrainer(model, source, will_train=False)
            step = source.global_step
        scores: Scores = {"global_step": step}
        if options.do_eval or (trainer and held_out):
            scores |= score()
            if devices.is_chief:
                write_results(folder.path, scores)
            if trainer:
                trainer.metrics.write_results(scores)
        return scores


def _open_records(
    options: PretrainingOptions, flag: str, index: RecordIndex, config: BertConfig
) -> list[RecordFile]:
    if not getattr(options, flag):
        return []
    paths = expand_globs(getattr(options, flag), flag)
    files = []
    with Progress("Indexing records", len(paths), "files") as progress:
        for done, path in enumerate(paths, start=1):
            if file := index.open(path):
                _check_lengths(file, options, config)
                _checked_examples(file.block(0), config)
                files.append(file)
            progress.update(done)
    if not files:
        raise InputError(f"--{flag}: {getattr(options, flag)} holds no records.")
    return files


def _check_lengths(file: RecordFile, options: PretrainingOptions, config: BertConfig) -> None:
    for name in ("max_seq_length", "max_predictions_per_seq"):
        if options.typed(name) not in (None, getattr(file.format, name)):
            raise InputError(
                f"--{name}={options.typed(name)}, but {file.path} was written with "
                f"{getattr(file.format, name)}. Leave the flag out."
            )
    if file.format.max_seq_length > config.max_position_embeddings:
        raise InputError(
            f"{file.path} holds records of length {file.format.max_seq_length}, and the model has "
            f"only {config.max_position_embeddings} positions."
        )


def _checked_examples(block: RecordBlock, config: BertConfig) -> list[Example]:
    examples = block.examples()
    _check_ids(examples, block.file.path, config)
    return examples


def _check_ids(examples: list[Example], path: str, config: BertConfig) -> None:
    """Under XLA, an id past its table would silently read the last row."""
    words = np.concatenate([part for e in examples for part in (e.token_ids, e.targets)])
    segments = np.concatenate([example.segment_ids for example in examples])
    for name, ids, size in (
        ("token", words, "vocab_size"),
        ("segment", segments, "type_vocab_size"),
    ):
        if (outside := ids[(ids < 0) | (ids >= getattr(config, size))]).size:
            raise InputError(
                f"{path} holds the {name} id {outside[0]}, but the model's {size} is "
                f"{getattr(config, size)}. Make the records with this model's vocabulary."
            )


def _objective(options: PretrainingOptions, files: Sequence[RecordFile], direction: str) -> str:
    """As typed, else as the model reads and the records allow."""
    typed = options.typed("objective")
    if typed and _direction_of(typed) != direction:
        change = f"--objective={typed}, and the model's direction is {direction}"
        if not options.do_train:
            raise InputError(f"{change}. Leave the flag out.")
        if options.init_checkpoint:
            log.warning("%s. Training changes it.", change)
    objective = str(typed or (options.objective if direction == "both" else direction))
    single = next((file for file in files if not file.format.has_pairs), None)
    if not single or objective != "mlm_nsp":
        return objective
    if typed:
        raise InputError(f"{single.path} has no next-sentence labels. Pass --objective=mlm.")
    log.info("%s has no next-sentence labels, so the objective is masked LM alone.", single.path)
    return "mlm"


def _direction_of(objective: str) -> str:
    return objective if objective in ONE_WAY_OBJECTIVES else "both"


def _evaluation_examples(
    options: PretrainingOptions,
    files: Sequence[RecordFile],
    read: Callable[[RecordBlock], list[Example]],
) -> list[Example]:
    if not (options.do_eval or options.eval_file):
        return []
    wanted = options.max_eval_steps * options.eval_batch_size
    blocks = (file.block(number) for file in files for number in range(file.num_blocks))
    examples = list(itertools.islice(itertools.chain.from_iterable(map(read, blocks)), wanted))
    if not options.eval_file:  # The original goes round again until its batches are full.
        return list(itertools.islice(itertools.cycle(examples), wanted))
    if wanted < (available := sum(file.num_records for file in files)):
        log.info(
            "Scoring the first %d of %d held-out records; see --max_eval_steps.", wanted, available
        )
    return examples


def _plan(
    options: PretrainingOptions,
    source: Source | None,
    blueprint: Blueprint,
    files: Sequence[RecordFile],
    objective: str,
    score: Callable[[], Scores],
) -> Plan:
    masker = None
    if options.dynamic_masking and objective not in ONE_WAY_OBJECTIVES:
        vocabulary = blueprint.tokenizer().vocabulary
        masker = Masker(vocabulary, options.do_whole_word_mask, options.shares())
    check = functools.partial(_check_ids, config=blueprint.config)
    stream = ShuffledRecords(files, options.random_seed, check, masker, _direction_of(objective))
    last_step = min(options.stop_at_step or options.num_train_steps, options.num_train_steps)
    if options.num_warmup_steps > options.num_train_steps:
        log.warning(
            "--num_warmup_steps=%d outlasts the run, so the rate stays low.",
            options.num_warmup_steps,
        )
    description = describe_run(
        source,
        None,  # Other records continue a run, as the paper's second phase does.
        dataclasses.replace(options, max_seq_length=stream.extent.tokens),
        num_steps=last_step,
        num_warmup_steps=options.num_warmup_steps,
        records=f"{len(stream)} ({fingerprint_of_items(list(file.offsets) for file in files)})",
        dynamic_masking=options.dynamic_masking,
        mask_shares=options.mask_shares if masker else None,
    )
    card = ModelCard(blueprint.do_lower_case, _HEAD, objective, run=description)
    interval = (
        options.save_checkpoints_steps
        if options.eval_every_steps is None
        else options.eval_every_steps
    )
    validation = None
    if options.eval_file and interval:
        validation = Validation(
            lambda: {name: value for name, value in score().items() if name != "loss"},
            lambda step: step % interval == 0,
        )
    return Plan(
        stream,
        last_step,
        WarmupThenDecay(options.learning_rate, options.num_train_steps, options.num_warmup_steps),
        blueprint,
        continued_card(RunFolder(options.output_dir), card, blueprint, source),
        validation,
    )


def _scores(
    examples: Sequence[Example], outputs: Outputs, batch_size: int, objective: str
) -> Scores:
    """`loss` is the mean over batches, as the original reports it. The others are over targets."""
    terms = {"lm" if objective in ONE_WAY_OBJECTIVES else "masked_lm": slice(1, None)}
    if objective == "mlm_nsp":
        terms["next_sentence"] = slice(1)
    batch_starts = range(0, len(examples), batch_size)
    scores = {"loss": 0.0}
    for name, reads in terms.items():
        weights = [np.asarray(example.weights, float)[reads] for example in examples]
        sums = np.array(
            [each @ output[reads] for each, output in zip(weights, outputs, strict=True)]
        )
        counts = np.array([each.sum() for each in weights])
        scores[f"{name}_loss"], scores[f"{name}_accuracy"] = sums.sum(0) / max(counts.sum(), 1e-5)
        by_batch = np.add.reduceat(sums[:, 0], batch_starts)
        scores["loss"] += np.mean(by_batch / np.add.reduceat(counts, batch_starts).clip(1e-5))
    return {name: float(value) for name, value in scores.items()}
