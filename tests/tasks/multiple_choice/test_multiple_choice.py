import numpy as np
import pytest

from bertkit import InputError
from core.text import TextFile
from tasks.multiple_choice import HEAD
from tasks.multiple_choice.options import SwagOptions
from tasks.multiple_choice.run import MultipleChoiceTask
from tasks.multiple_choice.swag import read_choices
from tests.support import swag, write, write_table
from tests.tasks import fakes

HEADER = "sent1,sent2,ending0,ending1,ending2,label\n"


def ends_well(pieces, read):
    """A choice is likely if its own sequence holds "good"."""
    own = [*pieces[read + 1 :], "[CLS]"]
    return [np.log(8) * ("good" in own[: own.index("[CLS]")])]


def rows_of(path):
    return read_choices(TextFile(str(path)), needs_labels=True, skip_bad_rows=False)


def test_each_ending_gets_a_probability_and_the_best_is_scored(tmp_path):
    rows = swag(9)
    labels = [row[-1] for row in rows[1:]]
    for name in ("train.csv", "val.csv"):
        write_table(tmp_path / name, rows)
    write_table(tmp_path / "test.csv", [row[:-1] for row in rows])
    run = fakes.FakeRun(SwagOptions, MultipleChoiceTask, tmp_path / "run")
    task = run.read(data_dir=tmp_path, do_eval=True, do_predict=True)
    assert [example.targets[0] for example in task.train.examples] == labels
    scores = run.report(task, ends_well)
    assert (scores["eval_accuracy"], scores["eval_loss"]) == pytest.approx((1, -np.log(0.8)))
    assert "test_accuracy" not in scores
    written = np.loadtxt(run.folder / "test_results.tsv")
    np.testing.assert_allclose(written, 0.1 + 0.7 * np.eye(3)[labels], atol=1e-6)
    assert run.written("SWAG.tsv").startswith(f"index\tprediction\n0\t{labels[0]}\n")


def test_rows_may_differ_in_their_number_of_endings(tmp_path):
    assert rows_of(write(tmp_path / "file.csv", HEADER + "a,He,x,y,z,2\nb,She,x,y,,0\n")) == [
        ("a", ("He x", "He y", "He z"), 2, 2),
        ("b", ("She x", "She y"), 0, 3),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + "a,He,x,y,z,3\n", "line 2: label '3'"),
        (HEADER + "a,He,x,,z,0\n", "line 2: choice 1 is empty"),
        (HEADER, "no examples"),
        ("ending0,ending1,label\nx,y,0\n", "'sent1'"),
        ("sent1,ending0,label\na,x,0\n", "'ending1'"),
        ("sent1,ending0,ending1\na,x,y\n", "'label'"),
    ],
)
def test_a_fault_is_placed(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        rows_of(write(tmp_path / "file.csv", content))


def test_the_published_layout_is_read(shared):
    rows = rows_of(shared / "data/swag/allennlp_fixture.csv")
    assert [len(row.choices) for row in rows] == [4] * 11


def test_the_best_choice_is_picked_from_any_number():
    picker = fakes.predictor(HEAD, ends_well)
    choices = [["the cat bad", "the dog good"], ["the fox good", *["the cat bad"] * 4]]
    picked = picker.predict(["a film", "a song"], choices)
    assert [(each.index, len(each.scores)) for each in picked] == [(1, 2), (0, 5)]
    assert picker.predict("a film", choices[0]) == picked[0]
    with pytest.raises(InputError, match="at least two choices"):
        picker.predict("a film", ["one"])
