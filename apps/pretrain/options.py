"""The options of `bertkit pretrain`."""

from core.errors import InputError
from core.options import PassesFlagsOn, option, path, required_path


class PretrainOptions(PassesFlagsOn):
    """Pre-trains a model on raw text in the time that you give, or adapts one to the text.

    bertkit pretrain documents/ --output_dir=runs/bert --hours=1

    It runs prepare-corpus, build-vocab, create_pretraining_data and run_pretraining, and prints
    each command. Any other flag goes to those that take it, and wins over what was chosen.
    The same command continues where it stopped.
    """

    output_dir: str = required_path("The folder for the model. Its data/ has what was prepared.")
    hours: float = option(1.0, "The time for all of it, preparing included.", minimum=0.01)
    init_checkpoint: str | None = path("A model to adapt, with its own size and vocabulary.")

    @property
    def inputs(self) -> list[str]:
        return [argument for argument in self.arguments if not argument.startswith("--")]

    @property
    def other_flags(self) -> list[str]:
        return [argument for argument in self.arguments if argument.startswith("--")]

    def check(self) -> None:
        if not self.inputs:
            raise InputError("name the text: bertkit pretrain documents/ --output_dir=runs/bert")
