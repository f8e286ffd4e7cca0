import numpy as np
import pytest
from sklearn import metrics

from core.errors import InputError
from data.batches.examples import Example
from data.batches.sparse import SparseVector
from inference.evaluation import Evaluation, read_results
from model_io.metadata import ModelMetadata
from tasks.classification import outputs, own_data
from tasks.classification.confusion_picture import confusion_to_draw
from tasks.classification.label_inference import infer_label_set
from tasks.classification.labelled_rows import LabelledRow
from tasks.classification.labels import MAX_LABELS, LabelSet
from tasks.classification.options import ClassifierOptions
from tests.support import reviews, tracing_memory, write_table
from tests.tasks import fakes


@pytest.fixture
def run(tmp_path):
    return fakes.FakeRun(ClassifierOptions, own_data.read_task, tmp_path / "run")


@pytest.fixture
def task(run, tmp_path):
    path = write_table(tmp_path / "table.csv", [("text", "label"), *reviews(9)])
    return run.read(train_file=path, eval_file=path, long_text="windows", max_seq_length=6)


def sentiment(pieces, _):
    return [len(pieces) / 10, "good" in pieces]


@pytest.mark.parametrize("problem_type", ["single_label", "multi_label"])
def test_scores_from_counts_are_scikit_learns(problem_type):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(60, 4)) - [0, 0, 0, 9]  # The last is neither right nor guessed.
    if problem_type == "single_label":
        gold, guesses = rng.integers(3, size=60), logits.argmax(axis=1)
        targets = [(index,) for index in gold]
        chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        loss = metrics.log_loss(gold, chances, labels=range(4))
    else:
        gold, guesses = rng.random((60, 4)) < [0.5, 0.2, 0.5, 0], logits > 0
        targets = [
            SparseVector(4, tuple(ones), (1,) * len(ones)) for ones in map(np.flatnonzero, gold)
        ]
        loss = metrics.log_loss(gold.ravel(), 1 / (1 + np.exp(-logits.ravel())))
    example = Example(*np.zeros((3, 1), int))
    rows = [LabelledRow(0, [example], 0, (), target) for target in targets]
    split = outputs.RowSplit("made-up", rows, LabelSet(problem_type, tuple("abcd")))
    expected = {
        "macro_f1": metrics.f1_score(gold, guesses, average="macro", zero_division=0),
        "micro_f1": metrics.f1_score(gold, guesses, average="micro"),
        "accuracy": metrics.accuracy_score(gold, guesses),
    }
    if problem_type == "single_label":
        expected["mcc"] = metrics.matthews_corrcoef(gold, guesses)
    split.metric_names = list(expected)
    scores = split.score(split.results(iter(logits[:, None]), ModelMetadata()))
    assert scores == pytest.approx(expected | {"loss": loss})


def test_outputs_score_the_same_in_parts_as_when_kept_for_an_ensemble(task):
    [split], run = task.dev, fakes.FakeBackend(sentiment).outputs
    assert len(split.examples) > 9
    split.part_size, evaluation = 2, Evaluation(task.dev)
    averaged = evaluation.ensemble_results([{split: run(split.examples)}] * 2)[split]
    in_parts = evaluation.dev_scores(run, ModelMetadata())
    assert in_parts == pytest.approx(split.named(split.score(averaged)))


def test_scores_are_saved_before_anything_is_drawn(run, task, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("tasks.classification.confusion_picture.draw_confusion", fail)
    with pytest.raises(MemoryError):
        run.report(task, sentiment)
    assert read_results(run.folder / "eval_results.txt")["eval_accuracy"] > 0


@pytest.mark.parametrize("cell", ["n{0}", "n{0}|n{1}|n0"])
def test_memory_does_not_grow_with_rows_times_labels(run, tmp_path, monkeypatch, caplog, cell):
    count = 5000  # Rows times labels is then 100 MB, far above what grows with the rows alone.
    monkeypatch.setattr(outputs, "_LOGITS_PER_PART", 50 * count)
    monkeypatch.setattr("tasks.classification.confusion_picture.draw_confusion", lambda *_: None)
    rows = [("a", cell.format(n, n // 2)) for n in range(count)]
    path = write_table(tmp_path / "table.csv", [("text", "label"), *rows])
    flags = {"labels": [f"n{n}" for n in range(count)], "class_weights": "balanced"}
    logits = np.eye(1, count, dtype=np.float32)
    with tracing_memory() as most_bytes:
        task = run.read(train_file=path, eval_file=path, **flags)
        evaluation, metadata = Evaluation(task.dev), ModelMetadata()
        results = evaluation.results(
            lambda examples, *_: [logits.copy() for _ in examples], metadata
        )
        scores = evaluation.report(results, metadata, 0, str(tmp_path))
        assert most_bytes() < logits.nbytes * count / 2
    assert scores["eval_accuracy"] == 1 / count
    assert len((tmp_path / "eval_report.txt").read_text().splitlines()) == count + 2
    assert len(caplog.text.splitlines()) < 30


def test_of_many_labels_the_most_confused_are_drawn():
    confusion = {(n, n): 5 for n in range(5000)} | {(4000, 7): 9, (7, 4999): 1}
    names, counts = confusion_to_draw([f"n{n}" for n in range(5000)], confusion)
    assert counts.shape == (25, 25) and counts.sum() == 25_010
    assert names[-1] == "(4,976 others)"
    assert counts[names.index("n4000"), names.index("n7")] == 9
    assert counts[names.index("n7"), names.index("n4999")] == 1


def test_more_labels_than_the_limit_are_refused():
    labels = list(map(str, range(MAX_LABELS + 1)))
    with pytest.raises(InputError, match="200,001 labels, and the limit is 200,000"):
        infer_label_set({"1": "line 2"}, 1, ",", "single_label", labels, None)
