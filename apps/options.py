"""The options of `predict`, `evaluate`, `export`, `info` and `report`."""

from core.errors import InputError
from core.files import split_commas
from core.options import PassesFlagsOn, TakesArguments, option, path, required_path
from core.shared_options import DEFAULT_TOP_K, POOLINGS, PredictorOptions, TextOptions
from tasks import task_commands

_SCRIPTS = tuple(each.options_type for each in task_commands().values() if each.task)
# The scripts' flags that would have them train, or run on another model or file.
_NOT_FOR_SCORING = (
    *("do_train", "do_eval", "do_predict", "dry_run", "init_checkpoint", "teacher", "calibrate"),
    *("train_file", "eval_file", "predict_file", "data_dir"),
)


class PredictOptions(PredictorOptions, TextOptions, TakesArguments):
    """Runs a model on texts from the arguments, a file or a pipe, and writes JSON Lines.

    bertkit predict --model=runs/reviews "Arrived broken." "Works well."

    " ||| " separates a pair, a question from its context, or a context from each choice. A line
    may also be a JSON object: text and text_pair, question and context, or context and choices.
    """

    input_file: str | None = path(
        "One input a line, or a table with one a row. By default, the arguments or standard input."
    )
    text_column: str | None = option(
        None, "The column or JSON field of the first text. By default, as in training, or usual."
    )
    text_pair_column: str | None = option(None, "That of the second text, context or choices.")
    column_names: str | None = option(None, "For a table without a header: its columns, in order.")
    skip_bad_rows: bool = option(
        False, "Write an error record for a bad line and go on, instead of stopping there."
    )
    output_file: str | None = path("Where to write the JSON Lines. By default, standard output.")
    json: bool = option(False, "Write JSON Lines on a terminal too.")
    embed: str | None = option(
        None,
        "Write a vector for each text: the model's own, the same with its prompt for a query or a "
        "document, or the last layer pooled so.",
        choices=("sentence", "query", "document", *POOLINGS),
    )
    top_k: int = option(
        DEFAULT_TOP_K,
        "Guesses for each [MASK]. If given, also how many labels, answers or choices to list.",
        minimum=1,
    )

    def check(self) -> None:
        super().check()
        if self.arguments and self.input_file:
            raise InputError(f"{self.arguments[0]!r} is a text, and so is --input_file. Pass one.")
        if self.column_names and not self.input_file:
            raise InputError("--column_names is for a table, which must be the --input_file.")


class EvaluateOptions(PredictorOptions, PassesFlagsOn):
    """Scores a model on a labelled file and writes its report, or compares two models.

    bertkit evaluate --model=runs/reviews new_reviews.csv
    bertkit evaluate --model=runs/last_week,runs/this_week new_reviews.csv

    It also takes the training script's flags for reading the file, such as --label_column.
    """

    receivers = _SCRIPTS

    model: str = required_path(
        "A model folder, a checkpoint, an ONNX export, a Hugging Face folder or a hub name. "
        "Two, in a comma list, are compared."
    )
    output_dir: str | None = path(
        "A new folder for the report. By default, evaluation, then evaluation-2 and so on."
    )
    out_of_scope_label: str | None = option(
        None,
        "The label of the rows that belong to no class. They choose a threshold for a classifier "
        "that has none. By default, as in training.",
    )

    @property
    def models(self) -> list[str]:
        return split_commas(self.model)

    @property
    def script_flags(self) -> dict[str, object]:
        """The flags for the model's script."""
        shared = self.given - {"model", "output_dir", "arguments", "other_flags"}
        return {name: getattr(self, name) for name in shared} | dict(self.other_flags)

    def check(self) -> None:
        if refused := [name for name in _NOT_FOR_SCORING if name in self.other_flags]:
            raise InputError(
                f"--{refused[0]} is not a flag of evaluate. Write: bertkit evaluate --model=… FILE"
            )
        if len(self.arguments) != 1:
            raise InputError("name one labelled file. Two models are written --model=first,second.")
        if len(self.models) not in (1, 2) or len(set(self.models)) < len(self.models):
            raise InputError("--model takes one model, or two different ones to compare.")


class ExportOptions(PredictorOptions, PassesFlagsOn):
    """Writes a model for TensorFlow Serving, transformers or ONNX Runtime, and checks it.

    bertkit export --model=runs/reviews --format=onnx --output_dir=exports/reviews

    With --eval_file it also takes the training script's flags for reading that file.
    """

    receivers = _SCRIPTS

    format: str = option(
        "",
        "saved_model takes token ids, and saved_model_text raw strings.",
        choices=("saved_model", "saved_model_text", "huggingface", "onnx"),
        required=True,
    )
    output_dir: str = required_path("A new folder for the export.")
    quantize: str | None = option(
        None, "Make an ONNX export smaller and faster.", choices=("int8",)
    )
    eval_file: str | None = path("Rows to score on before and after --quantize.")
    truncate: bool = option(
        False, "Export a model that reads long texts whole to a format that reads only their start."
    )

    def check(self) -> None:
        unused = [] if self.eval_file else [f"--{name}" for name in self.other_flags]
        if strays := [*self.arguments, *unused]:
            raise InputError(f"{strays[0]!r} is not a flag of export.\n--help lists them.")
        if self.eval_file and not self.quantize:
            raise InputError("--eval_file is for --quantize. Without that, an export is exact.")
        if self.quantize and self.format != "onnx":
            raise InputError("--quantize needs --format=onnx.")


class InfoOptions(TakesArguments):
    """Says what models or record files hold.

    bertkit info runs/reviews records/train.tfrecord
    """

    model: str | None = path("A model, instead of an argument.")
    vocab_file: str | None = path("A vocabulary or a model, to show the first record as text.")

    def check(self) -> None:
        if not (self.arguments or self.model):
            raise InputError("name a model or a record file.")


class ReportOptions(TakesArguments):
    """Writes a run's report.html again, or one that sets several runs side by side.

    bertkit report runs/small runs/large --output_file=both.html
    """

    output_file: str | None = path(
        "By default report.html: in the run's folder or, for several runs, in this one."
    )

    def check(self) -> None:
        if not self.arguments:
            raise InputError("name a run's output folder, or several.")
