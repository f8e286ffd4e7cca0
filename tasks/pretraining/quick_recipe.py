"""`--recipe=quick`: its settings and its network. docs/pretraining.md gives the reasons."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from core.errors import log
from data.records.record_files import RecordFile
from model_io.metadata import ModelMetadata
from modeling.config import BertConfig
from modeling.pretraining import BertForPreTraining
from tasks.pretraining.options import PretrainingOptions
from tasks.pretraining.quick_weights import initial_weights
from tasks.pretraining.record_reading import sample_text
from training.run_folder import RunFolder

MASKING_RATE = 0.3
_WARMUP_SHARE = 0.03
_MAX_WARMUP_STEPS = 1000

# The rate for BERT-Tiny in a short run. Wider models and longer runs take less.
_RATE = 2.5e-3
_TINY_HIDDEN_SIZE = 128
_SHORT_RUN = 1000
# The rate that adapts a trained BERT-Tiny. For BERT-Base it comes to 5e-5.
_ADAPTING_RATE = 3e-4


def starts_from_nothing(options: PretrainingOptions) -> bool:
    """A run that resumes goes on as it began, whatever --init_checkpoint names now."""
    metadata = ModelMetadata.read(options.output_dir)
    if metadata and metadata.run and RunFolder(options.output_dir).saved_steps():
        return metadata.run["start"] is None
    return not options.init_checkpoint


def filled_in(
    options: PretrainingOptions, config: BertConfig, from_nothing: bool
) -> PretrainingOptions:
    """The options, with the recipe's values for the flags that were not typed."""
    steps = options.num_train_steps
    width = config.hidden_size / _TINY_HIDDEN_SIZE
    optimizer = options.explicit("optimizer") or ("muon" if from_nothing else "adamw")
    if from_nothing:
        rate = _RATE * max(1, width) ** -0.5 * max(1, steps / _SHORT_RUN) ** -0.25
    else:
        rate = _ADAPTING_RATE / max(1, width)
    chosen: dict[str, Any] = {
        "optimizer": optimizer,
        "learning_rate": float(f"{rate:.2g}"),
        "num_warmup_steps": min(round(steps * _WARMUP_SHARE), _MAX_WARMUP_STEPS),
    }
    if options.uses_dynamic_masking and config.direction == "both":
        chosen["masked_lm_prob"] = MASKING_RATE
    chosen = {name: value for name, value in chosen.items() if name not in options.given}
    if chosen:
        flags = (f"--{name}={value}" for name, value in chosen.items())
        log.info("The quick recipe chose %s.", " ".join(flags))
    return dataclasses.replace(options, **chosen)


def new_network(config: BertConfig, **kwargs: Any) -> BertForPreTraining:
    """It learns without dropout, though the stored config keeps that for fine-tuning."""
    config = dataclasses.replace(config, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    network = BertForPreTraining(config, **kwargs)
    # Training would erase the waves before the heads have made use of them.
    network.encoder.embeddings.positions.trainable = False
    return network


def initialize(
    network: BertForPreTraining, files: Sequence[RecordFile], options: PretrainingOptions
) -> None:
    if RunFolder(options.output_dir).saved_steps():  # A checkpoint will replace the weights.
        return
    weights = network.named_weights()
    shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
    rng = np.random.default_rng(options.random_seed % 2**32)
    text = sample_text(files, network.config)
    for name, value in initial_weights(network.config, shapes, text, rng).items():
        weights[name].assign(value.astype(np.float32))
