import pytest

from core.errors import InputError
from core.text import TextFile
from tasks.multiple_choice.swag import read_choices
from tests.support import write
from tests.table_files import WRITERS, class_label, write_parquet

ROWS = [("sent1", "sent2", "ending0", "ending1", "label"), ("It rains.", "We", "sing.", "hide.", 1)]
EXPECTED = [("It rains.", ("We sing.", "We hide."), 1)]


def read(path):
    return [row[:3] for row in read_choices(TextFile(path), True, False)]


@pytest.mark.parametrize("kind", WRITERS)
def test_choices_are_read_from_each_format(tmp_path, kind):
    assert read(WRITERS[kind](tmp_path / "t", ROWS)) == EXPECTED


@pytest.mark.parametrize("names", ["01", "AB", "12"])
def test_stored_names_of_the_choices_stand_for_their_places(tmp_path, names):
    path = write_parquet(tmp_path / "t", ROWS, label=class_label(*names))
    assert read(path) == EXPECTED


def test_a_question_may_have_numbered_choices(tmp_path):
    path = write(tmp_path / "t.csv", "question,choice0,choice1,label\nWhere?,here,there,1\n")
    assert read(path) == [("Where?", ("here", "there"), 1)]


def test_labels_that_count_from_1_are_not_shifted_by_skipping_bad_rows(tmp_path):
    path = write(tmp_path / "t.csv", "sent1,ending0,ending1,label\na,b,c,1\nd,e,f,2\n")
    with pytest.raises(InputError, match="count from 1"):
        read_choices(TextFile(path), True, True)
