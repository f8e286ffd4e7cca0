import numpy as np
import pytest

from bertkit import InputError
from runtime.evaluation import read_results
from tasks.multiple_choice.swag import read_choices
from tests.support import write

HEADER = "sent1,sent2,ending0,ending1,ending2,label\n"


def test_it_learns_and_gives_each_ending_a_probability(trained):
    assert read_results(trained("run_swag") / "eval_results.txt")["eval_accuracy"] > 0.9
    probabilities = np.loadtxt(trained("run_swag") / "test_results.tsv")
    assert probabilities.shape == (41, 3)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_rows_may_differ_in_their_number_of_endings(tmp_path):
    path = write(tmp_path / "file.csv", HEADER + "a,He,x,y,z,2\nb,She,x,y,,0\n")
    assert read_choices(path, True, False) == [
        ("a", ("He x", "He y", "He z"), 2),
        ("b", ("She x", "She y"), 0),
    ]


def test_a_label_past_the_endings_is_placed(tmp_path):
    with pytest.raises(InputError, match="line 2: label '3'"):
        read_choices(write(tmp_path / "file.csv", HEADER + "a,He,x,y,z,3\n"), True, False)


def test_the_published_layout_is_read(shared):
    rows = read_choices(str(shared / "data/swag/allennlp_fixture.csv"), True, False)
    assert [len(row.choices) for row in rows] == [4] * 11
