"""The options that commands share."""

from typing import ClassVar

from core.errors import InputError
from core.options import NO_EFFECT, Options, option, path, required_path
from core.text import TextFile

DEFAULT_SEED = 12345
DEFAULT_TOP_K = 5
POOLINGS = ("mean", "max", "cls")


class TextOptions(Options):
    """For commands that read the user's text."""

    encoding: str | None = option(
        None, "The encoding of every input, such as gb18030. By default, detected."
    )
    sheet: str | None = option(
        None, "A workbook's sheet, by name or from 1. By default, the one that holds the table."
    )

    def text_file(self, path: str) -> TextFile:
        """Returns the file, to be read as these flags say."""
        return TextFile(path, self.encoding, self.sheet)

    def check(self) -> None:
        super().check()
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f"--encoding={self.encoding} is not a text encoding.") from error


class PromptOptions(Options):
    query_prompt: str | None = option(None, "Put before each query. By default, the model's own.")
    document_prompt: str | None = option(None, "Put before each document, likewise.")


class ConfidenceOptions(Options):
    min_confidence: float | None = option(
        None,
        "A classifier gives no label below this confidence; 0 for always a label. By default, the "
        "model's own threshold, if it has one.",
        minimum=0,
        maximum=1,
    )


class ModelOptions(TextOptions):
    """Which model to run, and on what."""

    init_checkpoint: str | None = path(
        "The starting weights: a checkpoint, a model folder, a Hugging Face folder or a hub name."
    )
    bert_config_file: str | None = path(
        "A bert_config.json, or tiny, base or large. By default, the model's own."
    )
    vocab_file: str | None = path("The WordPiece vocabulary. By default, the model's own.")
    do_lower_case: bool = option(
        True, "Lower-case the text and strip its accents. When not given, as the model needs."
    )
    max_seq_length: int = option(
        128, "The most tokens in a sequence, special tokens included.", minimum=5
    )
    random_seed: int = option(DEFAULT_SEED, "Decides new weights, the data's order and dropout.")

    precision: str = option(
        "float32",
        "The type that the encoder computes in. Weights stay in float32.",
        choices=("float32", "bfloat16", "float16"),
    )
    xla: str = option(
        "auto",
        "Compile with XLA. auto does when the job is long enough to repay it.",
        choices=("auto", "on", "off"),
    )
    distribution_strategy: str = option(
        "auto",
        "auto takes the TPU with --use_tpu, multi_worker if TF_CONFIG is set, mirrored for "
        "several GPUs, and else one device.",
        choices=("auto", "one_device", "mirrored", "multi_worker", "tpu"),
    )
    use_tpu: bool = option(False, "Run on a TPU.")
    tpu_name: str | None = option(None, "The TPU's name or grpc:// address. By default, local.")
    tpu_zone: str | None = option(None, "The TPU's zone, if it is not this machine's.")
    gcp_project: str | None = option(None, "The TPU's project, if it is not this machine's.")
    master: str | None = option(None, "The TPU's grpc:// address, in place of --tpu_name.")
    num_tpu_cores: int = option(8, f"{NO_EFFECT} All cores are used.")


class TrainingOptions(ModelOptions):
    """What pre-training and fine-tuning have in common."""

    # The flags of which at least one must be on.
    actions: ClassVar[tuple[str, ...]] = ("do_train", "do_eval")

    output_dir: str = required_path("The folder for checkpoints, the finished model and results.")
    do_train: bool = option(False, "Train, or resume the run in --output_dir.")
    do_eval: bool = option(False, "Score the model on the dev set.")
    train_batch_size: int = option(32, "Examples in a step, over all devices.", minimum=1)
    learning_rate: float = option(5e-5, "The peak learning rate.", minimum=0)
    optimizer: str = option(
        "bert_adam",
        "The original's Adam, Adam with bias correction, LAMB for very large batches, or Muon "
        "for pre-training.",
        choices=("bert_adam", "adamw", "lamb", "muon"),
    )
    gradient_accumulation_steps: int = option(
        1,
        "Split each step's batch into this many passes: the same gradient in less memory.",
        minimum=1,
    )
    recompute_activations: bool = option(
        False, "Compute each layer again in the backward pass: slower, in far less memory."
    )
    save_checkpoints_steps: int = option(1000, "Steps between checkpoints.", minimum=1)
    iterations_per_loop: int = option(
        1000, "The most steps in one call to a TPU. It has no effect on other devices.", minimum=1
    )
    dry_run: bool = option(
        False, "Time a few steps, and print what the training would take. Nothing is written."
    )
    price_per_hour: float | None = option(
        None, "What this hardware costs, for --dry_run to print the run's price.", minimum=0
    )

    def check(self) -> None:
        super().check()
        if self.dry_run and not self.do_train:
            raise InputError("--dry_run estimates training, so it needs --do_train.")
        if not any(getattr(self, name) for name in self.actions):
            raise InputError(f"nothing to do. Pass --{' or --'.join(self.actions)}.")
        if self.gradient_accumulation_steps > self.train_batch_size:
            raise InputError(
                f"--gradient_accumulation_steps={self.gradient_accumulation_steps} is more than "
                f"--train_batch_size={self.train_batch_size}, the batch that it splits."
            )


class LoadOptions(Options):
    """A trained model, and what the original's checkpoints do not say about themselves."""

    model: str = required_path(
        "A model folder, a checkpoint, an ONNX export, a Hugging Face folder or a hub name."
    )
    bert_config_file: str | None = path("A bert_config.json. By default, the model's own.")
    vocab_file: str | None = path("The WordPiece vocabulary. By default, the model's own.")
    do_lower_case: bool | None = option(None, "Lower-case the text. By default, as it was trained.")
    max_seq_length: int | None = option(
        None, "The most tokens in a sequence. By default, as it was trained.", minimum=5
    )


class PredictorOptions(LoadOptions, ConfidenceOptions):
    """A trained model that is to predict."""
