"""A stored model brought to life, with whichever head it has."""

import dataclasses
from typing import Any

from commands.options import LoadOptions
from core.errors import InputError
from core.shared_options import ModelOptions
from data.tokenization.tokenizer import Tokenizer
from modeling.task_models import (
    Classifier,
    FeatureExtractor,
    MultipleChooser,
    Pretrainer,
    TaskModel,
)
from modeling.token_models import SpanFinder, Tagger
from runtime.devices import Devices
from runtime.stored.model_card import HEAD_SCOPES, ModelCard
from runtime.stored.model_spec import Blueprint, settle
from runtime.stored.stored_model import Source, open_source
from tasks.classification.glue_files import reads_pairs
from tasks.common.options import SquadOptions
from tasks.common.output_layer import creating_weights, load_encoder

_MODEL_TYPES = {
    "classification": Classifier,
    "question_answering": SpanFinder,
    "tagging": Tagger,
    "multiple_choice": MultipleChooser,
}


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    source: Source
    blueprint: Blueprint
    tokenizer: Tokenizer
    # Its head is None for a bare encoder.
    card: ModelCard
    max_seq_length: int
    network: TaskModel
    devices: Devices

    def setting(self, name: str, default: Any) -> Any:
        """A setting that shaped its input in training."""
        return self.card.input_settings.get(name, default)

    @property
    def was_trained_on_pairs(self) -> bool:
        if self.card.head in ("question_answering", "multiple_choice"):
            return True
        return reads_pairs(self.card.task) or bool(self.setting("columns", {}).get("text_pair"))


def open_model(options: LoadOptions, xla: str = "off") -> TrainedModel:
    """Without XLA one graph serves every length, so no call waits for a compiler."""
    devices = Devices(ModelOptions(xla=xla, distribution_strategy="one_device"))
    source = open_source(options.model)
    blueprint = settle(source, options.bert_config_file, options.vocab_file, options.do_lower_case)
    tokenizer = blueprint.tokenizer()
    head = source.head
    if head == "pretraining" and blueprint.config.direction != "both":
        head = None  # It predicts the next word, and has never seen a mask.
    card = dataclasses.replace(source.card_for(head or ""), head=head)
    positions = blueprint.config.max_position_embeddings
    usual = SquadOptions.max_seq_length if head == "question_answering" else positions
    length = options.max_seq_length or card.input_settings.get("max_seq_length")
    blueprint.check_length(length or 0)
    with creating_weights(devices, seed=0):
        network = _network(source, blueprint, card)
    load_encoder(network, source, will_train=False)
    source.load(network.head_weights())
    length = length or min(usual, positions)
    return TrainedModel(source, blueprint, tokenizer, card, length, network, devices)


def _network(source: Source, blueprint: Blueprint, card: ModelCard) -> TaskModel:
    config = blueprint.config
    if card.head is None:
        return FeatureExtractor(config, [-1], dtype="float32")
    if card.head == "pretraining":
        has_next_sentence = "cls/seq_relationship/output_bias" in source.weights.shapes
        return Pretrainer(config, has_next_sentence and source.has_pooler, dtype="float32")
    [num_outputs] = source.weights.shapes[f"{HEAD_SCOPES[card.head]}output_bias"]
    if card.labels and len(card.labels) != num_outputs:
        raise InputError(
            f"{source.name} names {len(card.labels)} labels, and has {num_outputs} outputs."
        )
    return _MODEL_TYPES[card.head](config, num_outputs, dtype="float32", **card.head_settings)
