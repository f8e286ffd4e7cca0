"""The options of `bertkit train`, `distill` and `check-labels`."""

from core.errors import InputError
from core.options import PassesFlagsOn, option, path, required_path
from tasks import task_commands

SCRIPTS = {
    "labels": "run_classifier",
    "entities": "run_ner",
    "answers": "run_squad",
    "choices": "run_swag",
    "embedder": "run_embedder",
}

_FLAGS_FOR_READING = (
    *("encoding", "sheet", "text_column", "label_column", "column_names", "labels"),
    *("problem_type", "missing_labels", "skip_bad_rows", "out_of_scope_label"),
)


class _ChoosingOptions(PassesFlagsOn):
    receivers = tuple(task_commands()[script].options_type for script in SCRIPTS.values())

    output_dir: str = required_path("The folder for the model and its report.")
    train_file: str | None = path("What to learn from, in place of an argument.")
    eval_file: str | None = path("The dev set. Without one, rows are held out.")
    predict_file: str | None = path("The test set, or rows to predict.")

    def check(self) -> None:
        if self.arguments and self.train_file:
            raise InputError(
                f"{self.arguments[0]!r} belongs to no flag, and there is a --train_file already. "
                "Write --flag=value."
            )
        if not (self.arguments or self.train_file):
            raise InputError("name the file to learn from, such as reviews.csv.")


class TrainOptions(_ChoosingOptions):
    """Trains a good model on a file, with nothing to tune, and reports how good it is.

    bertkit train reviews.csv --output_dir=runs/reviews

    It tells the task from the file, chooses a model and its settings, and prints the script's
    command that it runs. Any flag of that script may be added, and wins over what was chosen.
    """

    task: str | None = option(
        None, "What the file holds. By default, as it shows.", choices=tuple(SCRIPTS)
    )
    prefer: str = option(
        "balance", "Which start model to take.", choices=("speed", "balance", "quality")
    )
    init_checkpoint: str | None = path(
        "A start model of your own choice. An earlier classifier keeps what it knows of its labels."
    )


class DistillOptions(_ChoosingOptions):
    """Trains a small model to do what a large classifier or tagger does, and compares the two.

    bertkit distill reviews.csv --teacher=runs/large --unlabelled_file=more_reviews.txt \\
        --init_checkpoint=google/bert_uncased_L-2_H-128_A-2 --output_dir=runs/small

    It prints the script's command that it runs. Any flag of that script may be added.
    """

    teacher: str = required_path("The trained model.")
    init_checkpoint: str = required_path("The student: a pre-trained model, of any vocabulary.")
    unlabelled_file: str | None = path("More texts, one a line or in a table: a comma list.")


class CheckLabelsOptions(PassesFlagsOn):
    """Ranks a training file's rows by how likely their label is wrong, in a spreadsheet.

    bertkit check-labels reviews.csv

    It also lists equal texts with different labels. It reads the file as `bertkit train` does,
    and takes its flags for that, such as --label_column.
    """

    receivers = (task_commands()[SCRIPTS["labels"]].options_type,)

    output_file: str = option(
        "labels_to_check.csv",
        "The spreadsheet to write. If the default exists, the name gets a number.",
        is_path=True,
    )
    model: str | None = path("The embedder. By default, a MiniLM for the texts' language.")

    def check(self) -> None:
        if len(self.arguments) != 1:
            raise InputError("name one labelled file, such as reviews.csv.")
        if strays := sorted(self.other_flags.keys() - set(_FLAGS_FOR_READING)):
            raise InputError(f"--{strays[0]} is for training. check-labels only reads the file.")
