import struct

import pytest

from core.comma_lists import join_list
from core.errors import InputError
from core.files import expand_globs, split_commas
from data.records.shards import output_names
from tests.support import write

ODD_NAMES = ["notes, 2024", "a,b,c", "run[1]", "back\\slash", "why?", 'say "hi"', "two\nlines", "é"]
RECORD = struct.pack("<Q", 3) + b"crc!abccrc!"


@pytest.fixture(autouse=True)
def _in_a_folder_with_look_alikes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("notes", "2024/x.txt", "run1/x.txt", "whys/x.txt"):
        write(tmp_path / name, "Buy milk and bread.")


@pytest.mark.parametrize("name", ODD_NAMES)
def test_an_input_folder_may_have_any_name(name, tmp_path):
    x, y = f"{name}/x.txt", f"{name}/y.txt"
    for path in (x, y):
        write(tmp_path / path, "text")
    assert expand_globs(x, "flag") == [x]
    for flag_value in (f"{x},{y}", f"{x}, {y}", join_list([x, y]), f"{name}/*", f"{name}/[xy].txt"):
        assert expand_globs(flag_value, "flag") == [x, y], flag_value


@pytest.mark.parametrize("name", [name for name in ODD_NAMES if "\n" not in name])
def test_a_pattern_finds_the_shards_that_it_named(name, tmp_path):
    write(tmp_path / f"{name}-00000.tfrecord", RECORD)
    assert expand_globs(f"{name}-*.tfrecord", "flag") == [f"{name}-00000.tfrecord"]


def test_brackets_are_a_pattern_where_no_name_has_them():
    assert expand_globs("run[12]/*.txt,wh?s/x.txt", "flag") == ["run1/x.txt", "whys/x.txt"]


def test_a_checkpoint_prefix_keeps_its_comma(tmp_path):
    write(tmp_path / "a,b.ckpt.index", "")
    assert split_commas("a,b.ckpt,c.ckpt") == ["a,b.ckpt", "c.ckpt"]


def test_a_python_list_keeps_each_path_exactly():
    paths = [*ODD_NAMES, " lead", "trail ", '"quoted"']
    assert split_commas(join_list(paths)) == paths


@pytest.mark.parametrize(
    "flag_value",
    ["notes, 2024/a.tfrecord", "notes,2024/a", "new, 2024/a", "new,v2.tfrecord", "new, 24/a-*"],
)
def test_an_output_that_could_be_one_file_or_two_is_refused(flag_value):
    with pytest.raises(InputError, match="one file or 2") as refusal:
        output_names(flag_value)
    assert f"'\"{flag_value}\"'" in str(refusal.value)
    assert output_names(f'"{flag_value}"') == [flag_value]


@pytest.mark.parametrize("name", ["a.tfrecord", "a-*.tfrecord"])
def test_an_output_in_a_folder_with_a_comma_is_one_file(name, tmp_path):
    (tmp_path / "notes, 2024").mkdir()
    assert output_names(f"notes, 2024/{name}") == [f"notes, 2024/{name}"]


@pytest.mark.parametrize(
    "names", [["a.tfrecord", "2024/b.tfrecord"], ["train.0", "train.1"], ["old", "empty"]]
)
def test_a_plain_list_of_outputs_may_replace_records(names, tmp_path):
    write(tmp_path / names[0], RECORD)
    write(tmp_path / names[1], "")
    assert output_names(",".join(names)) == names


@pytest.mark.parametrize("flag_value", ['"notes".tfrecord', "notes "])
def test_one_output_is_written_as_it_was_typed(flag_value):
    assert output_names(flag_value) == [flag_value]
