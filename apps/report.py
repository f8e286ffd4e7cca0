"""`bertkit report`: a run's page again, or several runs side by side."""

import os

import jinja2

from apps.options import ReportOptions
from core import filesystem
from core.errors import InputError
from core.files import check_output_file
from reporting.page import PAGE_FILE, write_page
from reporting.run_record import REVIEW_FILE, RunRecord, named_apart


def run(options: ReportOptions) -> None:
    first, *others = folders = list(dict.fromkeys(map(os.path.expanduser, options.arguments)))
    runs = list(map(_read, folders))
    path = options.output_file or (PAGE_FILE if others else os.path.join(first, PAGE_FILE))
    files = (os.path.join(each, name) for each in folders for name in filesystem.listdir(each))
    check_output_file(path, (file for file in files if not file.endswith(".html")))
    try:
        write_page(named_apart(runs), path)
    except (KeyError, TypeError, ValueError, jinja2.UndefinedError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"a run's {REVIEW_FILE} is damaged. --do_eval writes it again.") from error


def _read(folder: str) -> RunRecord:
    if not filesystem.isdir(folder):
        raise InputError(f"{folder} is not a folder. Name a run's --output_dir.")
    record = RunRecord.read(folder)
    if not (record.scores or record.curves):
        raise InputError(f"{folder} holds neither scores nor curves. Name a run's --output_dir.")
    return record
