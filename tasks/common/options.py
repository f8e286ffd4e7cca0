"""The options that the fine-tuning scripts share."""

from typing import Any

from core.errors import InputError
from core.options import Options, option, path
from core.shared_options import TrainingOptions
from model_io.metadata import ModelMetadata

CALIBRATE = "Scale the finished model's probabilities to fit the dev set."
HOLD_OUT = "The share of the training data to score on, where there is no dev set."
SKIP_BAD_ROWS = "Skip and count training and dev rows that are malformed, instead of stopping."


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

    @classmethod
    def flags_to_score(cls, metadata: ModelMetadata, file: str) -> dict[str, str]:
        """Those that name the file as the dev set of a model with this card."""
        return {"eval_file": file}

    def head_settings(self, depth: int) -> dict[str, Any]:
        """What the flags add to the head of a model with so many layers."""
        return {}

    @property
    def can_join_directions(self) -> bool:
        """Whether training may start from a left-to-right and a right-to-left model."""
        return False

    @property
    def needs_dev(self) -> bool:
        watches = self.keep_best or self.early_stopping_patience or self.eval_every_steps
        watches = watches or getattr(self, "calibrate", False)
        return self.do_eval or (self.do_train and bool(watches))

    def check(self) -> None:
        super().check()
        if self.eval_every_steps == 0 and (self.keep_best or self.early_stopping_patience):
            raise InputError(
                "--keep_best and --early_stopping_patience need dev scores, and "
                "--eval_every_steps=0 turns them off."
            )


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
        is_used = {
            "train_file": self.do_train,
            "eval_file": self.needs_dev,
            "predict_file": self.do_predict,
        }
        return [name for name in is_used if is_used[name]]


class HoldOutOptions(SplitFileOptions):
    eval_fraction: float = option(0.0, HOLD_OUT, minimum=0, maximum=0.5)

    @property
    def may_hold_out(self) -> bool:
        return self.do_train and self.eval_fraction > 0 and not self.eval_file

    @property
    def needs_dev(self) -> bool:
        return super().needs_dev or self.may_hold_out

    def needed_files(self) -> list[str]:
        names = super().needed_files()
        return [name for name in names if name != "eval_file" or not self.may_hold_out]


class BiLSTMOptions(Options):
    bilstm_layers: int = option(0, "Layers of a new BiLSTM on top of the encoder.", minimum=0)
    bilstm_size: int | None = option(
        None, "Its units in each direction. By default, the encoder's hidden size.", minimum=1
    )

    def check(self) -> None:
        super().check()
        if self.bilstm_size and not self.num_bilstm_layers:
            raise InputError("--bilstm_size needs --bilstm_layers.")

    @property
    def num_bilstm_layers(self) -> int:
        return self.bilstm_layers

    def head_settings(self, depth: int) -> dict[str, Any]:
        if not self.num_bilstm_layers:
            return {}
        return {"bilstm_layers": self.num_bilstm_layers, "bilstm_size": self.bilstm_size}


class TeacherOptions(FineTuningOptions):
    teacher: str | None = path("A trained model whose outputs are learned too, as well as labels.")
    unlabelled_file: str | None = path(
        "More texts for the --teacher to label, one a line or in a table: a comma list."
    )
    temperature: float = option(
        2.0, "Both models' logits are divided by this before they are compared.", minimum=0.1
    )

    def check(self) -> None:
        super().check()
        if self.unlabelled_file and "max_train_examples" in self.given:
            raise InputError(
                "--max_train_examples would drop unlabelled texts too. Shorten the files instead."
            )
        if not self.teacher and (stray := self.given & {"unlabelled_file", "temperature"}):
            raise InputError(f"--{min(stray)} needs a --teacher.")
