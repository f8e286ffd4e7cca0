"""Gathering runs' predictions into the zip file that the GLUE server takes."""

import io
import os
import zipfile

from core import filesystem
from core.errors import InputError, listing, log
from core.files import check_output_file, write_bytes
from core.text import read_lines
from tasks.classification.glue_files import GLUE_TASKS, GlueTask, parse_target
from tasks.classification.options import SubmissionOptions

_HEADER = "index\tprediction"
_MAX_SIMILARITY = 5.0

# Each file that the server needs, and the rows of its test set.
_TEST_SIZES = {
    "CoLA.tsv": 1063,
    "SST-2.tsv": 1821,
    "MRPC.tsv": 1725,
    "STS-B.tsv": 1379,
    "QQP.tsv": 390965,
    "MNLI-m.tsv": 9796,
    "MNLI-mm.tsv": 9847,
    "QNLI.tsv": 5463,
    "RTE.tsv": 3000,
    "WNLI.tsv": 146,
    "AX.tsv": 1104,
}
_TASKS = {task.predictions_file(suffix): task for task in GLUE_TASKS for suffix in task.test}


def run(options: SubmissionOptions) -> None:
    paths = _find_predictions(options.arguments)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, path in paths.items():
            answers = _answers(path, _TASKS[name])
            if len(answers) != _TEST_SIZES[name]:
                log.warning(
                    "%s has %d rows, and GLUE's test set %d.", path, len(answers), _TEST_SIZES[name]
                )
            rows = (f"{index}\t{answer}" for index, answer in enumerate(answers))
            zipped.writestr(name, "\n".join([_HEADER, *rows, ""]))
    check_output_file(options.output_file, paths.values())
    write_bytes(options.output_file, [archive.getvalue()])
    log.info("Wrote %s, with %s.", options.output_file, listing(paths, 11))
    if missing := [name for name in _TEST_SIZES if name not in paths]:
        log.warning("the server needs every task, and %s are missing.", listing(missing, 11))


def _find_predictions(folders: tuple[str, ...]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for folder in dict.fromkeys(folders):
        if not filesystem.isdir(folder):
            raise InputError(f"{folder} is not a run's output folder.")
        names = [name for name in _TEST_SIZES if filesystem.exists(os.path.join(folder, name))]
        if not names:
            log.warning("%s holds no GLUE predictions.", folder)
        for name in names:
            if name in paths:
                raise InputError(f"both {paths[name]} and {folder} hold {name}. Name one run.")
            paths[name] = os.path.join(folder, name)
    if not paths:
        raise InputError("there is nothing to submit. Run run_classifier.py with --do_predict.")
    return paths


def _answers(path: str, task: GlueTask) -> list[str]:
    answers: list[str] = []
    for number, line in enumerate(read_lines(path), start=1):
        if not line.strip() or line.lower().split() == _HEADER.split():
            continue
        index, _, answer = line.partition("\t")
        try:
            if index.strip() != str(len(answers)):
                raise InputError(f"expected the index {len(answers)}, a tab and a prediction.")
            target = parse_target(answer, task.labels)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        score = min(max(0.0, target), _MAX_SIMILARITY)
        answers.append(task.labels[int(target)] if task.labels else f"{score:.3f}")
    return answers
