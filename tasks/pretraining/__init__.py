"""From raw text to a pre-trained model, which fills masks."""

from core.options import Command
from model_io.task_spec import SEQUENCE_OUTPUT, TaskSpec
from tasks.pretraining.options import (
    CorpusOptions,
    PretrainingOptions,
    RecordOptions,
    VocabularyOptions,
)

HEAD = TaskSpec(
    name="pretraining",
    scope="cls/predictions/",
    network="modeling.pretraining:BertForPreTraining",
    predictor="tasks.pretraining.predictor:MaskFiller",
    adapter="tasks.pretraining.predictor:FillMaskAdapter",
    architecture="BertForMaskedLM",
    output_names=(SEQUENCE_OUTPUT,),
    has_word_logits=True,
    needs_both_directions=True,  # A one-way model predicts the next word, and has seen no mask.
)
COMMANDS = [
    Command(
        "prepare-corpus",
        CorpusOptions,
        "tasks.pretraining.corpus_preparation:run",
        needs_tensorflow=False,
    ),
    Command("build-vocab", VocabularyOptions, "tasks.pretraining.vocabulary_building:run"),
    Command("create_pretraining_data", RecordOptions, "tasks.pretraining.record_making:run"),
    Command("run_pretraining", PretrainingOptions, "tasks.pretraining.run:run"),
]
