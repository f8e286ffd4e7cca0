"""Every command: the tasks' own, and those that serve all tasks."""

import difflib
from typing import Any

from apps.autotrain.options import CheckLabelsOptions, DistillOptions, TrainOptions
from apps.experiments.options import AblationOptions, SweepOptions
from apps.options import EvaluateOptions, ExportOptions, InfoOptions, PredictOptions, ReportOptions
from apps.pretrain.options import PretrainOptions
from apps.search.options import SearchOptions
from apps.serve.options import ServeOptions
from core.errors import InputError
from core.options import Command
from tasks import task_commands

_EXPERIMENT: dict[str, Any] = {"needs_tensorflow": False, "starts_runs": True}
_GENERAL = (
    Command("train", TrainOptions, "apps.autotrain.run:run"),
    Command("distill", DistillOptions, "apps.autotrain.distillation:run"),
    Command("evaluate", EvaluateOptions, "apps.evaluate:run"),
    Command("check-labels", CheckLabelsOptions, "apps.autotrain.label_check:run"),
    Command("report", ReportOptions, "apps.report:run", needs_tensorflow=False),
    Command("pretrain", PretrainOptions, "apps.pretrain.run:run"),
    Command("predict", PredictOptions, "apps.predict:run", model_flags=("model",)),
    Command("serve", ServeOptions, "apps.serve.run:run", model_flags=("model",)),
    Command("search", SearchOptions, "apps.search.index:run", model_flags=("model", "reranker")),
    Command("export", ExportOptions, "apps.export:run"),
    Command("info", InfoOptions, "apps.info:run"),
    Command("sweep", SweepOptions, "apps.experiments.sweep:run", **_EXPERIMENT),
    Command("ablate", AblationOptions, "apps.experiments.ablation:run", **_EXPERIMENT),
)


def all_commands() -> dict[str, Command]:
    return task_commands() | {command.name: command for command in _GENERAL}


def find_command(name: str) -> Command:
    """Returns the named command. A hyphen may stand for an underscore, and `.py` may follow."""
    commands = all_commands()
    names = {known.replace("-", "_"): known for known in commands}
    key = name.removesuffix(".py").replace("-", "_")
    if key in names:
        return commands[names[key]]
    close = difflib.get_close_matches(key, names, 1)
    hint = f"Did you mean {names[close[0]]}?" if close else f"Choose from {', '.join(commands)}."
    raise InputError(f"{name!r} is not a command. {hint}")
