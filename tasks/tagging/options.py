"""The options of run_ner.py."""

import re

from core.comma_lists import split_list
from core.errors import InputError
from core.options import option
from model_io.metadata import HeadSettings
from tasks.common.options import BiLSTMOptions, HoldOutOptions, LabelOptions

_PAPERS_FEATURE_BILSTM_LAYERS = 2


class NerOptions(BiLSTMOptions, HoldOutOptions, LabelOptions):
    """Fine-tunes BERT to tag words with entities or plain tags, from CoNLL, a table or spans.

    python run_ner.py --data_dir=conll2003 --do_train --do_eval --do_predict \\
        --init_checkpoint=google-bert/bert-base-cased --output_dir=runs/ner
    """

    document_context: bool = option(
        False, "Surround each sentence with as much of its document as fits."
    )
    word_column: str | None = option(
        None,
        "The column of the words or texts, by name or counted from 1. By default, a CoNLL file's "
        "first, and a table's tokens, word, text or the like.",
    )
    tag_column: str | None = option(
        None,
        "The column of the tags or spans, by name or counted from 1. By default, a CoNLL file's "
        "last, and a table's ner_tags, tag, label or the like.",
    )
    sentence_column: str | None = option(
        None,
        "In a table with a word in each row, the column that tells the sentences apart. By "
        "default, sentence_id or the like; without one, an empty row ends a sentence.",
    )
    tag_names: str | None = option(
        None, "For tags that are numbers: their names from 0 on, such as O,B-PER,I-PER."
    )
    tag_kind: str | None = option(
        None,
        "Whether the tags mark entities, or each says something of one word. By default, as the "
        "tags show.",
        choices=("entities", "plain"),
    )
    tag_units: str | None = option(
        None,
        "What the model gives a tag each. By default, the coarsest units in which it can return "
        "the training data's entities.",
        choices=("words", "tokens", "characters"),
    )
    missing_labels: str | None = option(
        None,
        "What texts without spans are, where the file does not say: keep learns that they have no "
        "entities, and skip leaves them out as unannotated.",
        choices=("keep", "skip"),
    )
    feature_layers: str | None = option(
        None,
        "Freeze the encoder, and tag from these layers under a BiLSTM, by default of two layers. "
        "A comma list, where 0 is the embeddings, 1 the first layer, -1 the last, and all every "
        "layer from 1. --init_checkpoint may then be a left-to-right and a right-to-left model.",
    )
    feature_mix: str = option(
        "concat",
        "How several --feature_layers become one vector.",
        choices=("concat", "weighted_sum"),
    )

    @property
    def named_columns(self) -> list[str]:
        return list(filter(None, (self.word_column, self.tag_column, self.sentence_column)))

    def check(self) -> None:
        super().check()
        for name in ("word_column", "tag_column", "sentence_column"):
            value = getattr(self, name) or ""
            if re.fullmatch(r"-\d+|0+|\d{10,}", value):
                raise InputError(f"--{name} must be a name, or a number from 1, not {value}.")
        if "feature_mix" in self.given and not self.feature_layers:
            raise InputError("--feature_mix needs --feature_layers.")
        entries = split_list(self.feature_layers or "all")
        if not entries or not all(e == "all" or e.removeprefix("-").isdecimal() for e in entries):
            raise InputError(f"--feature_layers={self.feature_layers} is not a list such as -1,-2.")

    @property
    def num_bilstm_layers(self) -> int:
        if self.feature_layers and "bilstm_layers" not in self.given:
            return _PAPERS_FEATURE_BILSTM_LAYERS
        return self.bilstm_layers

    @property
    def can_join_directions(self) -> bool:
        return bool(self.feature_layers)

    def head_settings(self, depth: int) -> HeadSettings:
        if not self.feature_layers:
            return super().head_settings(depth)
        layers: list[int] = []
        for entry in split_list(self.feature_layers):
            layers += range(1, depth + 1) if entry == "all" else [int(entry)]
        if not all(-depth - 1 <= layer <= depth for layer in layers):
            raise InputError(
                f"--feature_layers={self.feature_layers}, but the model has only {depth} layers "
                "above its embeddings."
            )
        return super().head_settings(depth) | {
            "feature_layers": [layer % (depth + 1) for layer in layers],
            "feature_mix": self.feature_mix,
        }
