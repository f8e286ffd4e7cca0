"""All that a predictor or an export knows of its model, short of computing with it."""

import dataclasses
from typing import Any, Self

from core.errors import InputError
from modeling.sentence_settings import SentenceSettings
from runtime.head import NO_HEAD, Head
from runtime.stored.model_card import ModelCard
from runtime.stored.model_spec import ModelSpec
from runtime.stored.stored_model import StoredModel


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    stored: StoredModel
    head: Head
    card: ModelCard
    max_seq_length: int
    # The limit for its sentence vector, which may be lower.
    sentence_length: int

    @classmethod
    def of(cls, stored: StoredModel, head: Head, max_seq_length: int | None = None) -> Self:
        config = stored.spec.config
        if head.needs_both_directions and config.direction != "both":
            head = NO_HEAD
        card = stored.card_for(head)
        if head.has_labels and card.labels and len(card.labels) != stored.num_outputs(head):
            raise InputError(
                f"{stored.name} names {len(card.labels)} labels, and has "
                f"{stored.num_outputs(head)} outputs."
            )
        if card.thresholds and len(card.thresholds) != len(card.labels or ()):
            raise InputError(f"{stored.name} must have a threshold for each of its labels.")
        positions = config.max_position_embeddings
        usual = min(head.usual_length or positions, positions)
        length = max_seq_length or card.input_settings.get("max_seq_length") or usual
        stored.spec.check_length(length)
        own = None if max_seq_length else card.sentence and card.sentence.max_seq_length
        return cls(stored, head, card, length, min(own or length, positions))

    @property
    def spec(self) -> ModelSpec:
        return self.stored.spec

    @property
    def sentence(self) -> SentenceSettings:
        return self.card.sentence or SentenceSettings()

    @property
    def reads_pairs(self) -> bool:
        return self.head.reads_pairs(self.card)

    def setting(self, name: str, default: Any) -> Any:
        """A setting that shaped its input in training."""
        return self.card.input_settings.get(name, default)
