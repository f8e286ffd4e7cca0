"""`bertkit sweep`: a grid of fine-tuning runs for each task."""

import itertools
import os

from apps.experiments import sweep_report
from apps.experiments.options import GRID_FLAGS, SweepOptions
from apps.experiments.published import TRAINING_SIZES
from apps.experiments.runs import Run
from core import filesystem
from core.comma_lists import split_list
from core.errors import InputError
from core.files import split_commas
from tasks.classification.glue_files import glue_task


def run(options: SweepOptions) -> dict[str, float]:
    """Returns the best setting's mean dev score, in percent, for each row of the table."""
    grids = [_grid(options, name, flags) for name, flags in _tasks(options).items()]
    for restarts in itertools.chain.from_iterable(grids):
        for each in restarts:
            each.stored_outcome()  # Another sweep's folder is refused before any work.
    outcomes = [[[each.finish() for each in restarts] for restarts in grid] for grid in grids]
    return sweep_report.write(outcomes, options.output_dir)


def _tasks(options: SweepOptions) -> dict[str, dict[str, str]]:
    """Each task's own flags, by the name of its folder. One without a name needs no folder."""
    if not options.task_name:
        return {"": {"data_dir": options.data_dir} if options.data_dir else {}}
    if not options.data_dir:
        raise InputError("--task_name needs --data_dir, the folder with the tasks' files.")
    names: list[str] = []
    for name in split_list(options.task_name) or [options.task_name]:
        names += TRAINING_SIZES if name.upper() == "GLUE" else [glue_task(name).name]
    tasks = {}
    for name in names:
        roots = split_commas(options.data_dir)
        folders = [os.path.join(root, name) for root in roots]
        if len(names) == 1:
            folders += roots
        if not (folder := next(filter(filesystem.isdir, folders), None)):
            raise InputError(f"--data_dir: {options.data_dir} holds no folder {name}.")
        tasks[name] = {"task_name": name, "data_dir": folder}
    return tasks


def _grid(options: SweepOptions, task: str, task_flags: dict[str, str]) -> list[list[Run]]:
    """For each setting, a run for each seed."""

    def values_of(flag: str) -> list[object]:
        """As the script reads them, so that 2e-5 and 0.00002 are one."""
        each_value = [{flag: value} for value in split_list(getattr(options, flag) or "")] or [{}]
        return list(
            dict.fromkeys(getattr(run_with(each, "-").options, flag) for each in each_value)
        )

    def run_with(flags: dict[str, object] | dict[str, str], folder: str) -> Run:
        return Run.of(
            options.script(),
            options.other_flags,
            **task_flags,
            **flags,
            do_eval=True,
            output_dir=folder,
        )

    grid = []
    for values in itertools.product(*map(values_of, GRID_FLAGS)):
        setting = dict(zip(GRID_FLAGS, values, strict=True))
        name = "_".join(f"{GRID_FLAGS[flag]}{value}" for flag, value in setting.items())
        folder = os.path.join(options.output_dir, task, name)
        seeds = values_of("random_seed")
        grid.append([run_with(setting | {"random_seed": s}, f"{folder}_seed{s}") for s in seeds])
    return grid
