"""The options that the fine-tuning scripts share."""

from core.errors import InputError
from core.options import Options, option, path
from core.shared_options import TrainingOptions
from model_io.metadata import HeadSettings, ModelMetadata


class FineTuningOptions(TrainingOptions):
    actions = (*TrainingOptions.actions, "do_predict")

    init_checkpoint: str | None = path(
        "The starting weights: a checkpoint, a model folder, a Hugging Face folder or a hub "
        "name. Without --do_train, a comma list of them is an ensemble."
    )
    do_predict: bool = option(False, "Write predictions for the test set.")
    eval_batch_size: int = option(
        8, "A dev batch holds this many times --max_seq_length tokens.", minimum=1
    )
    predict_batch_size: int = option(
        8, "A test batch holds this many times --max_seq_length tokens.", minimum=1
    )
    num_train_epochs: float = option(3.0, "Passes over the training set.", minimum=0)
    warmup_proportion: float = option(
        0.1, "The share of the steps in which the learning rate warms up.", minimum=0, maximum=1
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
        """Returns the flags that name the file as the dev set of a model with this metadata."""
        return {"eval_file": file}

    def head_settings(self, depth: int) -> HeadSettings:
        """Returns what the flags add to the head of a model with so many layers."""
        return {}

    @property
    def can_join_directions(self) -> bool:
        """Whether training may start from a left-to-right and a right-to-left model."""
        return False

    @property
    def learns_without_steps(self) -> bool:
        """Whether the run is to have no epochs, and still learns."""
        return False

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


class SplitFileOptions(FineTuningOptions):
    """For tasks whose three files are named one by one, or found in a folder."""

    data_dir: str | None = path("A folder that holds the files under their usual names.")
    train_file: str | None = path("What to train on: a comma list of files or patterns.")
    eval_file: str | None = path("The dev set. See --eval_fraction for doing without.")
    predict_file: str | None = path("The test set. It is scored too if it holds the answers.")
    skip_bad_rows: bool = option(
        False, "Skip and count a table's malformed training and dev rows, instead of stopping."
    )

    def check(self) -> None:
        super().check()
        is_needed = {
            "train_file": self.do_train,
            "eval_file": self.needs_dev and not self.may_hold_out,
            "predict_file": self.do_predict,
        }
        for name in is_needed:
            if is_needed[name] and not (getattr(self, name) or self.data_dir):
                raise InputError(f"--{name} or --data_dir is needed.")

    @property
    def needs_dev(self) -> bool:
        return super().needs_dev or (self.do_train and bool(self.eval_file))

    @property
    def may_hold_out(self) -> bool:
        """Whether a part of the training rows may serve as the dev set."""
        return False


class HoldOutOptions(SplitFileOptions):
    eval_fraction: float = option(
        0.0, "The share to hold out when there is no dev set; 0 for none.", minimum=0, maximum=0.5
    )

    @property
    def may_hold_out(self) -> bool:
        return self.do_train and self.eval_fraction > 0 and not self.eval_file

    @property
    def needs_dev(self) -> bool:
        return super().needs_dev or self.may_hold_out


class TableOptions(SplitFileOptions):
    """For tasks that learn from a table of texts. If it is large enough, a part is held out."""

    eval_fraction: float = HoldOutOptions.override("eval_fraction", 0.1)
    text_column: str | None = option(None, "The column of the texts. By default, text or the like.")
    text_pair_column: str | None = option(None, "The column of the second text of each pair.")
    label_column: str | None = option(None, "The column of the labels, or of the pairs' scores.")
    column_names: str | None = option(None, "For files without a header: their columns, in order.")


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

    def head_settings(self, depth: int) -> HeadSettings:
        if not self.num_bilstm_layers:
            return {}
        return {"bilstm_layers": self.num_bilstm_layers, "bilstm_size": self.bilstm_size}


class LabelOptions(FineTuningOptions):
    """For tasks whose outputs stand for labels, and so can be calibrated and distilled."""

    calibrate: bool = option(
        False,
        "Scale the finished model's probabilities to fit the dev set. With several labels a row, "
        "tune thresholds too.",
    )
    teacher: str | None = path("A trained model whose outputs are learned too, as well as labels.")
    unlabelled_file: str | None = path(
        "More texts for the --teacher to label, one a line or in a table: a comma list."
    )
    temperature: float = option(
        2.0, "Both models' logits are divided by this before they are compared.", minimum=0.1
    )

    @property
    def needs_dev(self) -> bool:
        return super().needs_dev or (self.do_train and self.calibrate)

    def check(self) -> None:
        super().check()
        if self.unlabelled_file and "max_train_examples" in self.given:
            raise InputError(
                "--max_train_examples would drop unlabelled texts too. Shorten the files instead."
            )
        if not self.teacher and (stray := self.given & {"unlabelled_file", "temperature"}):
            raise InputError(f"--{min(stray)} needs a --teacher.")
