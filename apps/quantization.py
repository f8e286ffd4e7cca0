"""`export --quantize`: int8, and what it costs on the user's own rows."""

import os
from typing import Any

import numpy as np

from apps.dev_sets import comparison, flags_to_score, measure, outputs_of, read_dev_set
from apps.options import ExportOptions
from core.errors import InputError, log
from core.files import write_lines
from core.shared_options import LoadOptions
from export import onnx_export
from export.padded_model import ExportCheck, flattened
from export.quantization import quantize, sensitive_layers
from inference.evaluation import Scores
from inference.onnx_backend import OnnxBackend
from model_io.exported import model_megabytes
from model_io.trained_model import TrainedModel
from reporting.text_tables import markdown
from tasks.loading import load_model

_TABLE_FILE = "quantization.md"
# One row in so many serves to choose the layers, and is then not scored.
_ROWS_FOR_A_TRIAL_ROW = 8
_MAX_TRIAL_ROWS = 32
_MAX_TRIAL_TOKENS = 1024
# Rounding moves every output a little. A broken file's outputs are unrelated.
_MIN_SIMILARITY = 0.8


class Quantizer:
    """The file is read at the start, so that a fault in it shows before the work."""

    def __init__(self, model: TrainedModel, options: ExportOptions) -> None:
        self._model = model
        self._dev = None
        if options.eval_file:
            flags = [*flags_to_score(model, options.eval_file), *options.arguments]
            self._dev = read_dev_set(model, flags, lambda rows: self._divide(rows)[1])
            [trial, *_] = read_dev_set(model, flags, lambda rows: self._divide(rows)[0]).dev
            before = np.cumsum([0, *map(len, trial.examples[:_MAX_TRIAL_ROWS])])[:-1]
            self._trial = trial.examples[: int(np.sum(before < _MAX_TRIAL_TOKENS))]

    def run(self, folder: str, check: ExportCheck) -> tuple[float, Scores]:
        """Returns the largest difference from the model on the samples, and the scores."""
        if self._dev is None:
            log.warning("what int8 costs is not known. --eval_file measures it, and lessens it.")
            return self._round(folder, check, []), {}
        exported = load_model(LoadOptions(model=folder))

        def compute(session: Any) -> np.ndarray:
            return flattened([outputs_of(OnnxBackend(exported, session=session), self._trial)])

        kept, num_tried = sensitive_layers(folder, compute)
        before, size_before = measure(OnnxBackend(exported), self._dev), model_megabytes(folder)
        difference = self._round(folder, check, kept)
        after = measure(OnnxBackend(exported), self._dev)
        sizes = size_before, model_megabytes(folder)
        header, *rows = comparison({"float32": before, "int8": after}, sizes)
        lines = [
            *markdown(header, rows),
            "",
            f"{len(kept)} of {num_tried} layers stay in float32. They were chosen on "
            f"{self._counts[0]} rows, and the scores are on the other {self._counts[1]:,}.",
        ]
        write_lines(os.path.join(folder, _TABLE_FILE), lines)
        print(*lines, sep="\n")
        earlier = {f"{name}_before": value for name, value in before.scores.items()}
        return difference, after.scores | earlier

    def _divide(self, rows: list[Any]) -> tuple[list[Any], list[Any]]:
        """Those to try on, from all over the file, and those to score on."""
        if len(rows) < _ROWS_FOR_A_TRIAL_ROW:
            raise InputError(f"--eval_file needs at least {_ROWS_FOR_A_TRIAL_ROW} rows.")
        step = max(_ROWS_FOR_A_TRIAL_ROW, -(-len(rows) // _MAX_TRIAL_ROWS))
        tried, scored = rows[::step], [row for number, row in enumerate(rows) if number % step]
        self._counts = len(tried), len(scored)
        return tried, scored

    def _round(self, folder: str, check: ExportCheck, kept: list[str]) -> float:
        before = flattened(onnx_export.sample_outputs(folder, check))
        quantize(folder, kept)
        onnx_export.describe(self._model, folder, excluded_nodes=kept)
        after = flattened(rounded := onnx_export.sample_outputs(folder, check))
        if not before @ after >= _MIN_SIMILARITY * np.linalg.norm(before) * np.linalg.norm(after):
            raise InputError(
                "int8 changes this model's outputs too much. Export without --quantize."
            )
        return check.difference(rounded)
