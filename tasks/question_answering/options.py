"""The options of run_squad.py."""

from collections.abc import Mapping
from typing import Any, Self

from core.errors import InputError
from core.options import option, path
from model_io.metadata import ModelMetadata
from tasks.common.options import BiLSTMOptions, FineTuningOptions


class SquadOptions(BiLSTMOptions, FineTuningOptions):
    """Fine-tunes BERT to find answers in a context: SQuAD 1.1 and 2.0.

    python run_squad.py --train_file=train-v1.1.json --predict_file=dev-v1.1.json --do_train \\
        --do_predict --init_checkpoint=google-bert/bert-base-uncased --output_dir=runs/squad
    """

    train_file: str | None = path(
        "Questions to train on, as SQuAD's, MRQA's or CMRC's JSON or a table of question, "
        "context and answer: a comma list of files or patterns."
    )
    predict_file: str | None = path("Questions to answer. They are scored if they have answers.")
    eval_fraction: float = option(
        0.0,
        "The share to hold out as a dev set. --predict_file is then the test set.",
        minimum=0,
        maximum=0.5,
    )
    do_eval: bool = option(False, "Like --do_predict, but --predict_file must hold answers.")
    do_predict: bool = option(False, "Answer the questions in --predict_file.")
    max_seq_length: int = option(
        384, "The most tokens in a window, the question's included.", minimum=5
    )
    doc_stride: int = option(128, "Tokens from one window's start to the next.", minimum=1)
    max_query_length: int = option(64, "Questions are truncated to this many tokens.", minimum=1)
    n_best_size: int = option(20, "Candidates for each answer.", minimum=1)
    max_answer_length: int = option(30, "The most tokens in an answer.", minimum=1)
    version_2_with_negative: bool = option(False, "Some questions have no answer (SQuAD 2.0).")
    null_score_diff_threshold: float = option(
        0.0, "Abstain when the score of no answer beats the best span's by more than this."
    )
    verbose_logging: bool = option(False, "List every repaired or skipped question, not a few.")

    @property
    def holds_out(self) -> bool:
        return self.do_train and self.eval_fraction > 0

    @classmethod
    def flags_to_score(cls, metadata: ModelMetadata, file: str) -> dict[str, str]:
        return {"predict_file": file}

    def inheriting(self, stored: Mapping[str, Any]) -> Self:
        """Takes the stored settings, and shortens the question to fit a short stored length."""
        length = self.explicit("max_seq_length") or stored.get(
            "max_seq_length", self.max_seq_length
        )
        if "max_seq_length" in stored and length <= self.max_query_length + 3:
            stored = {"max_query_length": length // 4, **stored}
        return super().inheriting(stored)

    def check(self) -> None:
        super().check()
        if self.do_train and not self.train_file:
            raise InputError("--do_train needs --train_file.")
        if (self.do_predict or (self.needs_dev and not self.holds_out)) and not self.predict_file:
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
