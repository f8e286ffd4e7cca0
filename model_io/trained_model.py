"""All that a predictor or an export knows of its model, short of computing with it."""

import dataclasses
from typing import Self

from core.errors import InputError
from model_io.metadata import InputSettings, ModelMetadata
from model_io.model_spec import ModelSpec
from model_io.stored_model import StoredModel
from model_io.task_spec import NO_HEAD, TaskSpec
from modeling.sentence_settings import SentenceSettings


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    stored: StoredModel
    head: TaskSpec
    metadata: ModelMetadata
    max_seq_length: int
    # The limit for its sentence vector, which may be lower.
    sentence_length: int

    @classmethod
    def of(cls, stored: StoredModel, head: TaskSpec, max_seq_length: int | None = None) -> Self:
        config = stored.spec.config
        if head.needs_both_directions and config.direction != "both":
            head = NO_HEAD
        metadata = stored.metadata_for(head)
        if head.has_labels and metadata.labels and len(metadata.labels) != stored.num_outputs(head):
            raise InputError(
                f"{stored.name} names {len(metadata.labels)} labels, and has "
                f"{stored.num_outputs(head)} outputs."
            )
        if metadata.thresholds and len(metadata.thresholds) != len(metadata.labels or ()):
            raise InputError(f"{stored.name} must have a threshold for each of its labels.")
        positions = config.max_position_embeddings
        usual = min(head.usual_length or positions, positions)
        length = max_seq_length or metadata.input_settings.get("max_seq_length") or usual
        stored.spec.check_length(length)
        own = None if max_seq_length else metadata.sentence and metadata.sentence.max_seq_length
        return cls(stored, head, metadata, length, min(own or length, positions))

    @property
    def spec(self) -> ModelSpec:
        return self.stored.spec

    @property
    def sentence(self) -> SentenceSettings:
        return self.metadata.sentence or SentenceSettings()

    @property
    def reads_pairs(self) -> bool:
        return self.head.reads_pairs(self.metadata)

    def with_prompts(self, query: str | None, document: str | None) -> Self:
        """Returns the model with these prompts, where given, in place of its own."""
        sentence = self.sentence.with_prompts(query, document)
        metadata = dataclasses.replace(self.metadata, sentence=sentence)
        return dataclasses.replace(self, metadata=metadata)

    @property
    def settings(self) -> InputSettings:
        return self.metadata.input_settings
