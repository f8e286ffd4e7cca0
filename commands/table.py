"""Every command: the tasks' own, and those that serve all tasks."""

import difflib
from typing import Any

from commands.experiments.options import AblationOptions, SweepOptions
from commands.options import ExportOptions, InfoOptions, PredictOptions, ReportOptions
from commands.pretrain.options import PretrainOptions
from commands.search.options import SearchOptions
from commands.serve.options import ServeOptions
from commands.train.options import DistillOptions, TrainOptions
from core.errors import InputError
from core.options import Command
from tasks import task_commands

_EXPERIMENT: dict[str, Any] = {"needs_tensorflow": False, "starts_runs": True}
_GENERAL = (
    Command("train", TrainOptions, "commands.train.run:run"),
    Command("distill", DistillOptions, "commands.train.distilling:run"),
    Command("report", ReportOptions, "commands.reports.run:run", needs_tensorflow=False),
    Command("pretrain", PretrainOptions, "commands.pretrain.run:run"),
    Command("predict", PredictOptions, "commands.predict:run", model_flags=("model",)),
    Command("serve", ServeOptions, "commands.serve.run:run", model_flags=("model",)),
    Command("search", SearchOptions, "commands.search.run:run", model_flags=("model", "reranker")),
    Command("export", ExportOptions, "commands.export:run"),
    Command("info", InfoOptions, "commands.info:run"),
    Command("sweep", SweepOptions, "commands.experiments.sweep:run", **_EXPERIMENT),
    Command("ablate", AblationOptions, "commands.experiments.ablation:run", **_EXPERIMENT),
)


def all_commands() -> dict[str, Command]:
    return task_commands() | {command.name: command for command in _GENERAL}


def find_command(name: str) -> Command:
    """A hyphen and an underscore are the same, and a script may keep its `.py`."""
    commands = all_commands()
    names = {known.replace("-", "_"): known for known in commands}
    key = name.removesuffix(".py").replace("-", "_")
    if key in names:
        return commands[names[key]]
    close = difflib.get_close_matches(key, names, 1)
    hint = f"Did you mean {names[close[0]]}?" if close else f"Choose from {', '.join(commands)}."
    raise InputError(f"{name!r} is not a command. {hint}")
