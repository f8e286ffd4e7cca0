"""Pre-training: masked LM and next-sentence prediction, or a one-way language model."""

import dataclasses
import functools
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from core.errors import InputError, log
from core.files import fingerprint_of_items
from data.batches.examples import Example
from data.records.masking import Masker
from data.records.record_files import RecordFile, RecordIndex
from data.records.record_format import without_masks
from data.records.record_stream import ShuffledRecords
from inference.evaluation import Evaluation, Keys, Scores, Split
from inference.intervals import Interval
from inference.weights import load_encoder
from model_io.metadata import ModelMetadata
from model_io.model_spec import ModelSpec, Overrides, resolve
from model_io.stored_model import StoredModel
from modeling.config import BertConfig
from modeling.pretraining import BertForPreTraining
from tasks.common.start_models import choose_models
from tasks.pretraining import HEAD, quick_recipe
from tasks.pretraining.options import ONE_WAY_OBJECTIVES, PretrainingOptions
from tasks.pretraining.record_reading import check_ids, evaluation_examples, open_records
from training.job import Job, run_job
from training.optimizer import WarmupThenDecay
from training.plan import Plan, Validation
from training.resume import describe_run

_INDEX_FILE = "record_index.json"
_KEY_TOKENS = 16
_HEAD_NAMES = {"cls/predictions/": "masked-LM", "cls/seq_relationship/": "next-sentence"}


def run(options: PretrainingOptions) -> Scores:
    return run_job(PretrainingJob(options))


class PretrainingJob(Job[PretrainingOptions]):
    head = HEAD

    def prepare(self) -> None:
        options = self.options
        self.models = choose_models(options, HEAD, 1)
        start = self.models[0] if self.models else None
        spec = start.spec if start else resolve(None, Overrides.of(options))
        self._index = RecordIndex(os.path.join(options.output_dir, _INDEX_FILE))
        files = self._files = open_records(options, "input_file", self._index, spec.config)
        held_out = open_records(options, "eval_file", self._index, spec.config)
        objective = self._objective = _objective(options, files + held_out, spec.config.direction)
        config = dataclasses.replace(spec.config, direction=_direction_of(objective))
        self.evaluation = _evaluation(options, held_out or files, config, objective)
        is_quick = options.do_train and options.recipe == "quick"
        self._is_quick_start = is_quick and quick_recipe.starts_from_nothing(options)
        self._matches = self._is_quick_start and quick_recipe.has_matching_head(options, config)
        if is_quick:
            self.options = quick_recipe.filled_in(options, config, self._is_quick_start)
        if options.do_train:
            spec = dataclasses.replace(spec, config=config)
            self.plan = _plan(self.options, start, spec, files, objective, self._matches)

    def build(self, config: BertConfig, **settings: Any) -> BertForPreTraining:
        settings["next_sentence"] = self._objective == "mlm_nsp"
        if not (self._is_quick_start and self.plan):
            return BertForPreTraining(config, **settings)
        num_targets = self.options.train_batch_size * self.plan.stream.max_sizes.targets
        softmax_size = num_targets + quick_recipe.SAMPLED_WORDS
        return quick_recipe.new_network(config, softmax_size=softmax_size, **settings)

    def initialize(self, network: BertForPreTraining) -> None:
        # This comes first, since a quick run may resume with its own folder as the start model.
        if self._is_quick_start and self.plan:
            tokens = self.plan.spec.tokenizer.vocabulary.tokens
            quick_recipe.initialize(network, self._files, tokens, self.options, self._matches)
        elif self.models:
            _load(network, self.models[0], will_train=True)

    def write_files(self) -> None:
        self._index.save()

    def load(self, network: BertForPreTraining, model: StoredModel) -> None:
        _load(network, model, will_train=False)


def _load(network: BertForPreTraining, stored: StoredModel, will_train: bool) -> None:
    """Loads the weights. A fine-tuned model has lost these heads, so training starts new ones."""
    load_encoder(network, stored, will_train)
    heads = network.head_weights()
    for scope, name in _HEAD_NAMES.items():
        weights = {key: weight for key, weight in heads.items() if key.startswith(scope)}
        if weights.keys() & stored.weights.shapes.keys():
            stored.load(weights)
        elif weights and will_train:
            log.info("%s has no %s head, so a new one is trained.", stored.name, name)
        elif weights:
            raise InputError(f"{stored.name} has no {name} head to score. Pass --objective=mlm.")


def _evaluation(
    options: PretrainingOptions, files: Sequence[RecordFile], config: BertConfig, objective: str
) -> Evaluation:
    if not (options.do_eval or options.eval_file):
        return Evaluation([])
    examples = evaluation_examples(options, files, config)
    batch_tokens = options.eval_batch_size * max(map(len, examples))
    is_seen = options.do_train and not options.eval_file
    split = RecordSplit(examples, options.eval_batch_size, objective, is_seen)
    return Evaluation([split], [], batch_tokens)


def _objective(options: PretrainingOptions, files: Sequence[RecordFile], direction: str) -> str:
    """Returns the user's objective, or else the one that fits the model and the records."""
    explicit = options.explicit("objective")
    if explicit and _direction_of(explicit) != direction:
        change = f"--objective={explicit}, and the model's direction is {direction}"
        if not options.do_train:
            raise InputError(f"{change}. Leave the flag out.")
        if options.init_checkpoint:
            log.warning("%s. Training changes it.", change)
    objective = str(explicit or (options.objective if direction == "both" else direction))
    single = next((file for file in files if not file.format.has_pairs), None)
    if not single or objective != "mlm_nsp":
        return objective
    if explicit:
        raise InputError(f"{single.path} has no next-sentence labels. Pass --objective=mlm.")
    log.info("%s has no next-sentence labels, so the objective is masked LM alone.", single.path)
    return "mlm"


def _direction_of(objective: str) -> str:
    return objective if objective in ONE_WAY_OBJECTIVES else "both"


def _plan(
    options: PretrainingOptions,
    start: StoredModel | None,
    spec: ModelSpec,
    files: Sequence[RecordFile],
    objective: str,
    has_matching_head: bool,
) -> Plan:
    masker = None
    if options.uses_dynamic_masking and objective not in ONE_WAY_OBJECTIVES:
        vocabulary = spec.tokenizer.vocabulary
        masker = Masker(vocabulary, options.do_whole_word_mask, options.shares())
    check = functools.partial(check_ids, config=spec.config)
    masking_rate = options.masked_lm_prob if masker else None
    stream = ShuffledRecords(
        files, options.random_seed, check, masker, _direction_of(objective), masking_rate
    )
    last_step = min(options.stop_at_step or options.num_train_steps, options.num_train_steps)
    if options.num_warmup_steps > options.num_train_steps:
        log.warning(
            "--num_warmup_steps=%d outlasts the run, so the learning rate stays low.",
            options.num_warmup_steps,
        )
    description = describe_run(
        start,
        None,  # Other records continue a run, as the paper's second phase does.
        dataclasses.replace(options, max_seq_length=stream.max_sizes.tokens),
        num_steps=last_step,
        num_warmup_steps=options.num_warmup_steps,
        records=f"{len(stream)} ({fingerprint_of_items(list(file.offsets) for file in files)})",
        dynamic_masking=options.uses_dynamic_masking,
        mask_shares=options.mask_shares if masker else None,
    )
    if options.recipe != "paper":
        description["settings"]["recipe"] = options.recipe
    if has_matching_head:
        description["settings"]["matching_head"] = True
    if masking_rate is not None:
        description["settings"]["masked_lm_prob"] = masking_rate
    metadata = ModelMetadata(spec.do_lower_case, HEAD.name, objective, run=description)
    interval = options.eval_every_steps
    if interval is None:
        interval = options.save_checkpoints_steps
    validation = Validation(interval) if options.eval_file and interval else None
    schedule = WarmupThenDecay(
        options.learning_rate, options.num_train_steps, options.num_warmup_steps
    )
    return Plan(stream, last_step, schedule, spec, metadata, start, validation, has_phases=True)


class ScoredRecord(NamedTuple):
    weights: np.ndarray
    # A row for each target: its loss, and 1 if it was right.
    outputs: np.ndarray


class RecordSplit(Split[ScoredRecord]):
    """Held-out records."""

    facts = ("rows_in_training",)

    def __init__(
        self, examples: Sequence[Example], batch_size: int, objective: str, is_seen: bool = False
    ) -> None:
        super().__init__("Scoring", examples, "{}", list(map(_keys_of, examples)))
        self._is_seen, self._batch_size = is_seen, batch_size
        self._terms = {"lm" if objective in ONE_WAY_OBJECTIVES else "masked_lm": slice(1, None)}
        if objective == "mlm_nsp":
            self._terms["next_sentence"] = slice(1)

    def results(self, outputs: Iterator[np.ndarray], metadata: ModelMetadata) -> list[ScoredRecord]:
        weights = (np.asarray(example.weights, float) for example in self.examples)
        return [ScoredRecord(*each) for each in zip(weights, outputs, strict=True)]

    def score(self, results: Sequence[ScoredRecord]) -> Scores:
        """Averages over targets. Only `loss` is a mean over batches, as the original's is."""
        scores, batch_starts = {"loss": 0.0}, range(0, len(results), self._batch_size)
        for name, places in self._terms.items():
            sums = np.array([each.weights[places] @ each.outputs[places] for each in results])
            counts = np.array([each.weights[places].sum() for each in results])
            loss, accuracy = sums.sum(axis=0) / max(counts.sum(), 1e-5)
            scores |= {f"{name}_loss": loss, f"{name}_accuracy": accuracy}
            losses, sizes = np.add.reduceat([sums[:, 0], counts], batch_starts, axis=1)
            scores["loss"] += np.mean(losses / sizes.clip(1e-5))
        if self._is_seen:
            scores["rows_in_training"] = len(results)
        return {name: float(value) for name, value in scores.items()}

    def bounds(self, name: str) -> Interval | None:
        # Leaving rows out moves the others between batches, so that mean has no jackknife.
        return None if name == "loss" else super().bounds(name)


def _keys_of(record: Example) -> Keys:
    """Hashes a record's start without its masks, so that --dupe_factor's copies count once."""
    targets, weights = np.asarray(record.targets), np.asarray(record.weights)
    words = without_masks(record.token_ids, record.output_positions, targets, weights)
    return (zlib.crc32(words[:_KEY_TOKENS].tobytes()),)
