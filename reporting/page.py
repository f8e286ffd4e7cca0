"""report.html: one run, or several side by side."""

import dataclasses
import functools
import importlib.resources
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jinja2

from core import filesystem
from core.errors import escaped, log
from core.files import write_json, write_lines
from data.tables.spreadsheet import write_csv
from inference.error_analysis import ClassCounts, ErrorAnalysis
from reporting.charts import Chart, chart
from reporting.review import spreadsheet, summarize
from reporting.run_record import REVIEW_FILE, RunRecord, caveats, diagnose

PAGE_FILE = "report.html"
_ROWS_FILE = "eval_predictions.csv"
_UNPLOTTED = ("gradient_norm", "learning_rate", "tokens_per_second", "held_out_rows")
_MAX_CURVES = 6


def write_analysis(folder: str, analysis: ErrorAnalysis | None, inputs: Collection[str]) -> None:
    """Writes the spreadsheet and the summary, or removes an earlier one. It spares the `inputs`."""
    review_file, rows_file = (os.path.join(folder, name) for name in (REVIEW_FILE, _ROWS_FILE))
    if analysis is None:
        if filesystem.exists(review_file):
            filesystem.remove(review_file)
        return
    if os.path.realpath(rows_file) in map(os.path.realpath, inputs):
        rows_file = os.path.join(folder, f"new_{_ROWS_FILE}")
    write_csv(rows_file, spreadsheet(analysis.results))
    write_json(review_file, summarize(analysis), indent=None)


def write_run_page(folder: str, warns: bool) -> None:
    """Writes the page of the run in the folder. It may repeat the page's warnings in the log."""
    record = RunRecord.read(folder)
    if record.scores or record.curves:
        write_page([record], os.path.join(folder, PAGE_FILE))
    for warning in diagnose(record) if warns else ():
        log.warning("%s", warning)


def write_page(runs: Sequence[RunRecord], path: str) -> None:
    """Writes the page. A run is named by as little of its folder's path as tells it apart."""
    folders = [os.path.abspath(run.name) for run in runs]
    parent = os.path.commonpath(list(map(os.path.dirname, folders)))
    names = (os.path.relpath(folder, parent) for folder in folders)
    runs = [dataclasses.replace(run, name=name) for run, name in zip(runs, names, strict=True)]
    page = _template().render(
        runs=runs,
        warnings=list(map(diagnose, runs)),
        caveats=list(map(caveats, runs)),
        scores=_side_by_side(run.scores for run in runs),
        settings=_side_by_side(run.settings for run in runs),
        f1_by_class=_side_by_side(map(_f1_by_class, runs)),
        curves=list(_curves(runs)),
        confidence=list(_confidence(runs)),
    )
    write_lines(path, [page])
    log.info("Wrote %s.", path)


@functools.cache
def _template() -> jinja2.Template:
    def tidy(value: object) -> object:
        return escaped(value, keep="\n\t") if type(value) is str else value

    environment = jinja2.Environment(
        autoescape=True,
        finalize=tidy,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _figure, "percent": "{:.1%}".format}
    source = importlib.resources.files(__package__).joinpath("page.html")
    return environment.from_string(source.read_text("utf-8"))


def _figure(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _side_by_side(columns: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    listed = list(columns)
    return {name: [each.get(name) for each in listed] for column in listed for name in column}


def _f1_by_class(run: RunRecord) -> dict[str, float]:
    classes = run.review["classes"] if run.review else []
    return {name: ClassCounts(*counts).f1 for name, *counts in classes}


def _curves(runs: Sequence[RunRecord]) -> Iterator[Chart]:
    by_name = _side_by_side(run.curves for run in runs)
    names = [
        name
        for name, curves in by_name.items()
        if name not in _UNPLOTTED and any(len(curve or ()) > 1 for curve in curves)
    ]
    for name in names[:_MAX_CURVES]:
        curves = {run.name: run.curves.get(name, []) for run in runs}
        yield chart("Training loss" if name == "loss" else name, "step", curves)


def _confidence(runs: Sequence[RunRecord]) -> Iterator[Chart]:
    reviews = {run.name: run.review for run in runs if run.review and "coverage" in run.review}
    if not reviews:
        return

    def points(key: str) -> dict[str, list[tuple[float, float]]]:
        return {name: [(x, y) for x, y, _ in review[key]] for name, review in reviews.items()}

    ideal = {"": [(0.0, 0.0), (1.0, 1.0)]}
    yield chart("Share right, by confidence", "confidence", points("calibration") | ideal)
    yield chart(
        "Share right, if the least sure go unanswered", "share answered", points("coverage")
    )
