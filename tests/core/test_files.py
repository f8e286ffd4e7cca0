"""Local paths and paths with a scheme behave alike. TensorFlow's ram:// stands in for a bucket."""

import gzip
import os
import uuid

import pytest

from core import files, filesystem
from core.errors import InputError
from core.text import read_lines


@pytest.fixture(params=["local", "ram"])
def folder(request, tmp_path):
    path = str(tmp_path) if request.param == "local" else f"ram://{uuid.uuid4().hex}"
    filesystem.makedirs(path)
    return path


def put(path, content=b"x"):
    filesystem.makedirs(os.path.dirname(path))
    files.write_bytes(path, [content])
    return path


def content_of(path):
    return b"".join(files.read_chunks(path))


def test_a_file_is_written_extended_copied_renamed_and_removed(folder):
    first, second, third = (f"{folder}/{name}" for name in "abc")
    put(first, b"one")
    with filesystem.opened(first, "ab") as file:
        file.write(b"two")
    filesystem.copy(first, second)
    filesystem.rename(second, put(third, b"replaced"))
    filesystem.remove(first)
    assert filesystem.listdir(folder) == ["c"]
    assert (content_of(third), filesystem.size(third)) == (b"onetwo", 6)
    assert filesystem.isfile(third) and not filesystem.isfile(folder)


def test_an_empty_file_is_still_written(folder):
    files.write_lines(f"{folder}/empty", [])
    assert content_of(f"{folder}/empty") == b""


def test_a_failure_is_an_os_error(folder):
    for action in (filesystem.size, filesystem.remove):
        with pytest.raises(OSError, match=r"missing|NotFound"):
            action(f"{folder}/missing")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_is_read_from_anywhere(folder, pack):
    assert list(read_lines(put(f"{folder}/text", pack("é\nb".encode("utf-16"))))) == ["é", "b"]


def test_patterns_match_in_order_and_each_must_match(folder):
    second, first, other = (put(f"{folder}/{name}") for name in ("part-2", "part-1", "other"))
    assert files.expand_globs(f"{other},{folder}/part-*", "flag") == [other, first, second]
    with pytest.raises(InputError, match="--flag: no file matches"):
        files.expand_globs(f"{other},{folder}/none/*", "flag")


def test_a_folder_stands_for_its_files_that_are_not_hidden(tmp_path):
    shown = [put(f"{tmp_path}/{name}") for name in ("a", "b/c")]
    put(f"{tmp_path}/.git/d")
    assert files.expand_globs(str(tmp_path), "flag", enters_folders=True) == shown


def test_a_name_with_a_comma_or_brackets_is_one_file(tmp_path):
    path = put(f"{tmp_path}/a, b [1].txt")
    assert files.expand_globs(path, "flag") == [path]


def test_a_failed_write_leaves_the_earlier_file_alone(folder):
    def failing():
        yield b"half"
        raise OSError("No space left")

    path = put(f"{folder}/file", b"earlier")
    with pytest.raises(InputError, match=r"cannot write .*No space left"):
        files.write_bytes(path, failing())
    assert (filesystem.listdir(folder), content_of(path)) == (["file"], b"earlier")


@pytest.mark.parametrize("is_there", [False, True])
def test_a_new_folder_appears_whole_or_not_at_all(tmp_path, is_there):
    path = tmp_path / "new"
    if is_there:
        path.mkdir()
    with pytest.raises(InputError, match="cannot write"), files.new_folder(str(path)) as partial:
        put(f"{partial}/half")
        raise OSError("No space left")
    assert list(tmp_path.rglob("*")) == [path] * is_there
    with files.new_folder(str(path)) as partial:
        put(f"{partial}/inner/file")
    assert (os.listdir(path), (path / "inner/file").read_bytes()) == (["inner"], b"x")


def test_a_new_folder_is_filled_from_a_local_one(folder):
    with files.new_folder(folder) as local:
        assert os.path.isdir(local)
        put(f"{local}/file")
    assert content_of(f"{folder}/file") == b"x"
    with pytest.raises(InputError, match="is not empty"), files.new_folder(folder):
        pass


def test_a_path_of_the_wrong_kind_is_named(folder):
    file = put(f"{folder}/file")
    for action, path, cause in (
        (files.require_file, f"{folder}/missing", "no such file"),
        (files.require_file, folder, "is a folder"),
        (files.make_folder, file, "is a file"),
        (lambda path: files.check_output_file(path, []), folder, "Name a file"),
        (lambda path: files.check_output_file(path, [file]), file, "also an input"),
    ):
        with pytest.raises(InputError, match=cause):
            action(path)


def test_a_named_pipe_and_a_folder_below_a_file_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        files.require_file(str(tmp_path / "pipe"))
    with pytest.raises(InputError, match="cannot create the folder"):
        files.make_folder(put(f"{tmp_path}/file") + "/below")
