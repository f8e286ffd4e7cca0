"""The options of `bertkit train` and `bertkit distill`."""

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
    init_checkpoint: str | None = path("A start model of your own choice.")


class DistillOptions(_ChoosingOptions):
    """Trains a small model to do what a large classifier or tagger does, and compares the two.

    bertkit distill reviews.csv --teacher=runs/large --unlabelled_file=more_reviews.txt \\
        --init_checkpoint=google/bert_uncased_L-2_H-128_A-2 --output_dir=runs/small

    It prints the script's command that it runs. Any flag of that script may be added.
    """

    teacher: str = required_path("The trained model.")
    init_checkpoint: str = required_path("The student: a pre-trained model, of any vocabulary.")
    unlabelled_file: str | None = path("More texts, one a line or in a table: a comma list.")
