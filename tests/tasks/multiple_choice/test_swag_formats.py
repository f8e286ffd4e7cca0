import pytest

from core.text import TextFile
from tasks.multiple_choice.swag import ChoiceRow, read_choices
from tests.table_files import WRITERS, class_label, write_parquet

ROWS = [("sent1", "sent2", "ending0", "ending1", "label"), ("It rains.", "We", "sing.", "hide.", 1)]
EXPECTED = [ChoiceRow("It rains.", ("We sing.", "We hide."), 1)]


@pytest.mark.parametrize("kind", WRITERS)
def test_choices_are_read_from_each_format(tmp_path, kind):
    assert read_choices(TextFile(WRITERS[kind](tmp_path / "t", ROWS)), True, False) == EXPECTED


@pytest.mark.parametrize("names", ["01", "AB", "12"])
def test_stored_names_of_the_choices_stand_for_their_places(tmp_path, names):
    path = write_parquet(tmp_path / "t", ROWS, label=class_label(*names))
    assert read_choices(TextFile(path), True, False) == EXPECTED
