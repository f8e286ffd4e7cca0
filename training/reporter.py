"""What a job leaves besides its model: scores, predictions, warnings and the page."""

import os
from collections.abc import Mapping

from core.errors import log
from core.files import split_commas
from core.shared_options import TrainingOptions
from inference.backend import Outputs
from inference.error_analysis import ErrorAnalysis
from inference.evaluation import Evaluation, Scores, Split
from reporting.diagnosis import diagnose
from reporting.page import PAGE_FILE, write_findings, write_page
from reporting.run_record import RunRecord


class Reporter:
    def __init__(
        self, folder: str | None, options: TrainingOptions, evaluation: Evaluation
    ) -> None:
        """Without a folder, as on all workers but the chief, nothing is written."""
        self._folder, self._evaluation = folder, evaluation
        named = (options.explicit(name) for name in options.specs() if name.endswith("_file"))
        self._inputs = [path for paths in filter(None, named) for path in split_commas(paths)]

    def score(
        self,
        outputs: Mapping[Split, Outputs],
        step: int,
        before: Scores | None = None,
        analysis: ErrorAnalysis | None = None,
    ) -> Scores:
        """The `findings` are for a run without a dev set."""
        scores = self._evaluation.report(outputs, step, self._folder, before)
        dev = next(iter(self._evaluation.dev), None)
        if self._folder and (dev or analysis):
            analysis = dev.analysis(outputs[dev]) if dev and dev.analysis else analysis
            write_findings(self._folder, analysis, self._inputs)
        return scores

    def write_page(self, warns: bool) -> None:
        if self._folder is None:
            return
        record = RunRecord.read(self._folder)
        if record.scores or record.curves:
            write_page([record], os.path.join(self._folder, PAGE_FILE))
        for warning in diagnose(record) if warns else ():
            log.warning("%s", warning)
