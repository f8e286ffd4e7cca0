"""From the scores of each row's choices to accuracy, and to files of predictions."""

import os
from collections.abc import Sequence

import numpy as np

from core.errors import log
from core.files import write_lines
from inference.backend import Outputs
from inference.error_analysis import Baseline, ErrorAnalysis, ExampleResult
from inference.evaluation import Scores
from tasks.common.logits import mean_cross_entropy, probabilities
from tasks.multiple_choice.swag import ChoiceRow


def score_choices(part: str, rows: Sequence[ChoiceRow], outputs: Outputs) -> Scores:
    logits, labels = [output[:, 0] for output in outputs], [row.label or 0 for row in rows]
    return {
        f"{part}_accuracy": float(np.mean(np.equal([each.argmax() for each in logits], labels))),
        f"{part}_loss": mean_cross_entropy(logits, labels),
    }


def error_analysis(rows: Sequence[ChoiceRow], outputs: Outputs) -> ErrorAnalysis:
    def verdict(number: int, row: ChoiceRow, logits: np.ndarray) -> ExampleResult:
        truth, guess = row.label or 0, int(logits.argmax())
        confidence = float(probabilities(logits[:, 0]).max())
        choices = row.choices[truth], row.choices[guess]
        return ExampleResult(str(number), [row.context], *choices, truth == guess, confidence)

    accuracy = score_choices("eval", rows, outputs)["eval_accuracy"]
    chance = float(np.mean([1 / len(row.choices) for row in rows]))
    baseline = Baseline("accuracy", accuracy, "a random choice", chance)
    return ErrorAnalysis(map(verdict, range(1, len(rows) + 1), rows, outputs), baseline)


def write_choices(outputs: Outputs, folder: str) -> None:
    results, choices = (os.path.join(folder, name) for name in ("test_results.tsv", "SWAG.tsv"))
    write_lines(results, ("\t".join(map(str, probabilities(each[:, 0]))) for each in outputs))
    rows = (f"{index}\t{each.argmax()}" for index, each in enumerate(outputs))
    write_lines(choices, ["index\tprediction", *rows])
    log.info("Wrote %s and %s.", results, choices)
