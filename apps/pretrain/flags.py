"""Handing the user's other flags to the chained commands that take them."""

from collections.abc import Sequence

from cli.commands import find_command
from core.comma_lists import join_list
from core.errors import InputError
from core.flags import define_flags, parse

_PREPARING = ("prepare-corpus", "build-vocab", "create_pretraining_data")
_CHAINED = (*_PREPARING, "run_pretraining")
_SET_BY_THE_CHAIN = (
    *("input_file", "output_file", "held_out_file", "eval_file", "words_file", "num_new_words"),
    *("num_shards", "shard_index", "do_train", "dry_run", "recipe", "stop_at_step"),
)
# The later commands read what prepare-corpus wrote.
_FOR_THE_RAW_TEXT = ("encoding", "sheet", "text_column")


def training_only_flags() -> set[str]:
    """Those that leave the corpus, the vocabulary and the records as they are."""
    preparing = {name for command in _PREPARING for name in _flags_of(command)}
    return _flags_of("run_pretraining") - preparing


def _flags_of(command: str) -> set[str]:
    return set(find_command(command).options_type.specs())


class UserFlags:
    def __init__(self, arguments: Sequence[str]) -> None:
        """Each argument is --name=value, or a switch such as --name or --noname."""
        definitions = [define_flags(find_command(name).options_type) for name in _CHAINED]
        is_switch = {name: flags[name].boolean for flags in definitions for name in flags}
        self.values: dict[str, str] = {}
        for argument in arguments:
            name, has_value, value = argument.removeprefix("--").partition("=")
            if not has_value and is_switch.get(name.removeprefix("no")):
                value = "false" if name.startswith("no") else "true"
                name = name.removeprefix("no")
            elif name not in is_switch:
                raise InputError(f"--{name} is not a flag of pretrain, {', '.join(_CHAINED)}.")
            elif not has_value:
                raise InputError(f"--{name} has no value. Write --{name}=value.")
            if name in _SET_BY_THE_CHAIN:
                raise InputError(f"--{name} is for `bertkit pretrain` to set. Leave it out.")
            if value:  # As in every command, `--flag=` stands for none.
                self.values[name] = value
        self._check_values()

    def for_command(self, command: str, **chosen: object) -> list[str]:
        """The command's arguments. A typed flag wins over a chosen one, and None leaves one out."""
        taken = _flags_of(command)
        if command != "prepare-corpus":
            taken -= set(_FOR_THE_RAW_TEXT)
        flags = chosen | {name: value for name, value in self.values.items() if name in taken}
        if command == "create_pretraining_data" and flags.get("objective") in ("ltr", "rtl"):
            flags["objective"] = "mlm"  # A language model reads any records.
        return [_argument(name, value) for name, value in flags.items() if value is not None]

    def _check_values(self) -> None:
        """Finds a wrong value now, and not after the text is prepared."""
        files: dict[str, object] = {"input_file": "-", "output_file": "-"}
        run = {"input_file": "-", "eval_file": "-", "output_dir": "-", "recipe": "quick"}
        needed: dict[str, dict[str, object]] = {
            "prepare-corpus": {**files, "held_out_file": "-"},
            "build-vocab": files,
            "create_pretraining_data": {**files, "vocab_file": "-"},
            "run_pretraining": {**run, "do_train": True},
        }
        for command, flags in needed.items():
            parse(find_command(command).options_type, self.for_command(command, **flags))


def _argument(name: str, value: object) -> str:
    if value is True:
        return f"--{name}"
    return f"--{name}={join_list(value) if isinstance(value, list) else value}"
