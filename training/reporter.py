"""What a job leaves besides its model: scores, predictions, warnings and the page."""

import os
from collections.abc import Mapping

from core.errors import log
from core.files import split_commas
from core.shared_options import TrainingOptions
from runtime.backends import Outputs
from runtime.evaluation import Evaluation, Scores, Split
from runtime.report.diagnosis import diagnose
from runtime.report.findings import Findings
from runtime.report.page import PAGE_FILE, write_findings, write_page
from runtime.report.run_record import RunRecord


class Reporter:
    def __init__(
        self, folder: str | None, options: TrainingOptions, evaluation: Evaluation
    ) -> None:
        """Without a folder, as on all workers but the chief, nothing is written."""
        self._folder, self._evaluation = folder, evaluation
        named = (options.typed(name) for name in options.specs() if name.endswith("_file"))
        self._inputs = [path for paths in filter(None, named) for path in split_commas(paths)]

    def score(
        self,
        outputs: Mapping[Split, Outputs],
        step: int,
        before: Scores | None = None,
        findings: Findings | None = None,
    ) -> Scores:
        """The `findings` are for a run without a dev set."""
        scores = self._evaluation.report(outputs, step, self._folder, before)
        dev = next(iter(self._evaluation.dev), None)
        if self._folder and (dev or findings):
            findings = dev.findings(outputs[dev]) if dev and dev.findings else findings
            write_findings(self._folder, findings, self._inputs)
        return scores

    def write_page(self, warns: bool) -> None:
        if self._folder is None:
            return
        record = RunRecord.read(self._folder)
        if record.scores or record.curves:
            write_page([record], os.path.join(self._folder, PAGE_FILE))
        for warning in diagnose(record) if warns else ():
            log.warning("%s", warning)
