"""The options of `bertkit pretrain`."""

from core.errors import InputError
from core.options import PassesFlagsOn, option, path, required_path
from tasks import task_commands

CHAINED = ("prepare-corpus", "build-vocab", "create_pretraining_data", "run_pretraining")
_SET_BY_THE_CHAIN = {
    *("input_file", "output_file", "held_out_file", "eval_file", "words_file", "num_new_words"),
    *("num_shards", "shard_index", "do_train", "dry_run", "recipe", "stop_at_step"),
}


class PretrainOptions(PassesFlagsOn):
    """Pre-trains a model on raw text in the time that you give, or adapts one to the text.

    bertkit pretrain documents/ --output_dir=runs/bert --hours=1

    It runs prepare-corpus, build-vocab, create_pretraining_data and run_pretraining, and prints
    each command. Any other flag goes to those that take it, and wins over what was chosen.
    The same command continues where it stopped.
    """

    receivers = tuple(task_commands()[name].options_type for name in CHAINED)

    output_dir: str = required_path("The folder for the model. Its data/ has what was prepared.")
    hours: float = option(1.0, "The time for all of it, preparing included.", minimum=0.01)
    init_checkpoint: str | None = path("A model to adapt, with its own size and vocabulary.")

    def check(self) -> None:
        if not self.arguments:
            raise InputError("name the text: bertkit pretrain documents/ --output_dir=runs/bert")
        if stray := sorted(self.other_flags.keys() & _SET_BY_THE_CHAIN):
            raise InputError(f"--{stray[0]} is for `bertkit pretrain` to set. Leave it out.")
