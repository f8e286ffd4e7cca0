"""The options of fine-tuning, and of run_squad.py, run_ner.py and run_swag.py."""

import dataclasses
from typing import Any

from core.errors import InputError
from core.options import option, path
from core.shared_options import TrainingOptions
from tasks.tagging.options import BiLSTMOptions, FeatureHeadOptions

SKIP_BAD_ROWS = "Skip and count training and dev rows that are malformed, instead of stopping."


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuningOptions(TrainingOptions):
    init_checkpoint: str | None = path(
        "The starting weights: a checkpoint, a model folder, a Hugging Face folder or a hub "
        "name. Without --do_train, a comma list of them is an ensemble."
    )
    do_eval: bool = option(False, "Score the model on the dev set.")
    do_predict: bool = option(False, "Write predictions for the test set.")
    eval_batch_size: int = option(
        8, "A dev batch holds this many times --max_seq_length tokens.", minimum=1
    )
    predict_batch_size: int = option(
        8, "A test batch holds this many times --max_seq_length tokens.", minimum=1
    )
    num_train_epochs: float = option(3.0, "Passes over the training set.", minimum=0)
    warmup_proportion: float = option(
        0.1, "The share of the steps in which the rate rises.", minimum=0, maximum=1
    )
    eval_every_steps: int | None = option(
        None, "Steps between dev scores in training. By default an epoch; 0 for never.", minimum=0
    )
    keep_best: bool = option(False, "Finish with the weights that scored best on the dev set.")
    early_stopping_patience: int = option(
        0, "Stop after this many dev scores in a row that are no better; 0 for never.", minimum=0
    )
    freeze_layers: int | None = option(
        None, "Keep the embeddings and this many of the lowest layers as they are.", minimum=0
    )
    max_train_examples: int | None = option(
        None, "Train on a random part of this size, the same for every seed.", minimum=1
    )

    def head_settings(self, depth: int) -> dict[str, Any]:
        """What the flags add to the head of a model with so many layers."""
        return {}

    @property
    def needs_dev(self) -> bool:
        watches = self.keep_best or self.early_stopping_patience or self.eval_every_steps
        return self.do_eval or (self.do_train and bool(watches))

    def check(self) -> None:
        super().check()
        if self.eval_every_steps == 0 and (self.keep_best or self.early_stopping_patience):
            raise InputError(
                "--keep_best and --early_stopping_patience need dev scores, and "
                "--eval_every_steps=0 turns them off."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SquadOptions(BiLSTMOptions, FineTuningOptions):
    train_file: str | None = path("SQuAD JSON to train on: a comma list of files or patterns.")
    predict_file: str | None = path("SQuAD JSON to answer. It is scored if it holds answers.")
    do_eval: bool = option(False, "Like --do_predict, but --predict_file must hold answers.")
    do_predict: bool = option(False, "Answer the questions in --predict_file.")
    max_seq_length: int = option(
        384, "The most word pieces in a window, the question's included.", minimum=5
    )
    doc_stride: int = option(128, "Word pieces from one window's start to the next.", minimum=1)
    max_query_length: int = option(64, "Questions are cut to this many word pieces.", minimum=1)
    n_best_size: int = option(20, "Candidates for each of nbest_predictions.json.", minimum=1)
    max_answer_length: int = option(30, "The most word pieces in an answer.", minimum=1)
    version_2_with_negative: bool = option(False, "Some questions have no answer (SQuAD 2.0).")
    null_score_diff_threshold: float = option(
        0.0, "Abstain when the score of no answer beats the best span's by more than this."
    )
    verbose_logging: bool = option(False, "List every repaired or skipped question, not a few.")

    def check(self) -> None:
        super().check()
        if self.do_train and not self.train_file:
            raise InputError("--do_train needs --train_file.")
        if (self.do_predict or self.needs_dev) and not self.predict_file:
            raise InputError("--predict_file is needed, to answer questions or to score them.")
        # Unless it trains, the model's own lengths may yet take the place of the defaults.
        is_settled = self.do_train or self.has_inherited or "max_query_length" in self.given
        if is_settled and self.max_seq_length <= self.max_query_length + 3:
            raise InputError(
                f"--max_seq_length={self.max_seq_length} leaves no room for the context after "
                f"--max_query_length={self.max_query_length} and three special tokens."
            )
        # The original's usual 128 and 128 must work; a shorter window then steps by its length.
        if self.doc_stride > self.max_seq_length and "doc_stride" in self.given:
            raise InputError(
                f"--doc_stride={self.doc_stride} is longer than the window, "
                f"--max_seq_length={self.max_seq_length}. Lower it."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitFileOptions(FineTuningOptions):
    """For tasks whose three files are named one by one, or found in a folder."""

    data_dir: str | None = path("A folder that holds the files under their usual names.")
    train_file: str | None = path("What to train on: a comma list of files or patterns.")
    eval_file: str | None = path("The dev set.")
    predict_file: str | None = path("The test set. It is scored too if it holds the answers.")

    def check(self) -> None:
        super().check()
        for name in self.needed_files():
            if not (getattr(self, name) or self.data_dir):
                raise InputError(f"--{name} or --data_dir is needed.")

    @property
    def needs_dev(self) -> bool:
        return super().needs_dev or (self.do_train and bool(self.eval_file))

    def needed_files(self) -> list[str]:
        uses = {"train_file": self.do_train, "eval_file": self.needs_dev}
        return [name for name, used in {**uses, "predict_file": self.do_predict}.items() if used]


@dataclasses.dataclass(frozen=True, kw_only=True)
class NerOptions(FeatureHeadOptions, SplitFileOptions):
    document_context: bool = option(
        False, "Surround each sentence with as much of its document as fits."
    )
    word_column: int = option(1, "The column of the words, counted from 1.", minimum=1)
    tag_column: int | None = option(
        None, "The column of the tags, counted from 1. By default, the last.", minimum=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SwagOptions(SplitFileOptions):
    skip_bad_rows: bool = option(False, SKIP_BAD_ROWS)
