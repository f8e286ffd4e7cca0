"""Local paths and paths with a scheme behave alike. TensorFlow's ram:// stands in for a bucket."""

import gzip
import os
import stat
import threading
import uuid

import pytest

from core import files, filesystem, permissions
from core.errors import InputError
from core.text import read_lines
from tests.processes import start_program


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
    assert list(read_lines(put(f"{folder}/text", pack("é\nb".encode())))) == ["é", "b"]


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
    with pytest.raises(InputError, match="is a device or a pipe"):
        files.check_output_file(str(tmp_path / "pipe"), [])
    with pytest.raises(InputError, match="cannot create the folder"):
        files.make_folder(put(f"{tmp_path}/file") + "/below")


def test_of_two_writers_of_a_file_the_first_to_finish_wins_and_the_other_is_told(tmp_path):
    path = str(tmp_path / "out")

    def slow():
        yield b"slow " * 10_000
        files.write_bytes(path, [b"quick"])
        yield b"slow"

    with pytest.raises(InputError, match="another command wrote"):
        files.write_bytes(path, slow())
    assert (os.listdir(tmp_path), content_of(path)) == (["out"], b"quick")


def test_what_a_killed_writer_left_is_removed_by_the_next_writer_of_that_file(tmp_path):
    for name in (".out.0123abcd.partial", ".other.0123abcd.partial"):
        (tmp_path / name).touch()
    put(f"{tmp_path}/out")
    assert sorted(os.listdir(tmp_path)) == [".other.0123abcd.partial", "out"]


@pytest.mark.parametrize("name", ["", "new"])
def test_a_second_writer_of_a_new_folder_is_refused_and_spoils_nothing(tmp_path, name):
    path = str(tmp_path / name)
    with files.new_folder(path) as partial:
        put(f"{partial}/file")
        with pytest.raises(InputError, match="in use by another run"), files.new_folder(path):
            pass
    assert os.listdir(path) == ["file"]


def test_a_second_writer_is_refused_and_a_killed_one_is_not_waited_for(folder, monkeypatch):
    monkeypatch.setattr(files, "_HEARTBEAT_SECONDS", 0.25)
    put(f"{folder}/..lock.0123abcd" if filesystem.is_remote(folder) else f"{folder}/..lock")
    refused = pytest.raises(InputError, match="in use by another run")
    with files.locked(folder), refused, files.locked(folder):
        pass
    assert filesystem.listdir(folder) == []


def test_writers_that_wait_take_turns(tmp_path):
    count = tmp_path / "count"
    count.write_text("0")

    def add():
        for _ in range(25):
            with files.locked(str(tmp_path), waits=True):
                count.write_text(str(int(count.read_text()) + 1))

    threads = [threading.Thread(target=add) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (count.read_text(), os.listdir(tmp_path)) == ("100", ["count"])


def test_a_file_s_fingerprint_follows_its_content_alone(tmp_path):
    paths = [put(f"{tmp_path}/{n}", text) for n, text in enumerate([b"one", b"one", b"two"])]
    os.utime(paths[1], (0, 0))
    first, copy, edited = map(files.fingerprint_of_file, paths)
    assert first == copy != edited


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(
    ("source_mode", "allowed"), [(0o400, 0o600), (0o640, 0o640), (0o444, 0o666)]
)
def test_an_output_is_no_more_readable_than_what_was_read(tmp_path, source_mode, allowed):
    source = put(f"{tmp_path}/source")
    usual = mode_of(source)
    os.chmod(source, source_mode)
    with permissions.restricted_by(set()):
        files.write_bytes(f"{tmp_path}/copy", files.read_chunks(source))
        with files.replacing(f"{tmp_path}/later") as temporary:
            put(temporary)
            assert mode_of(temporary) == usual & allowed
        with files.new_folder(f"{tmp_path}/model") as model:
            put(f"{model}/vocab.txt")
    assert mode_of(tmp_path / "copy") == usual & allowed
    assert mode_of(tmp_path / "model/vocab.txt") == mode_of(put(f"{tmp_path}/after")) == usual


def test_another_group_than_the_source_s_may_not_read_an_output(tmp_path):
    with permissions.restricted_by({(0o660, tmp_path.stat().st_gid + 1)}):
        assert mode_of(put(f"{tmp_path}/file")) == 0o600


# It writes a part, says so, and goes on once there is a file `.go`.
WRITING = """
import os, sys, time
from core.files import write_bytes
def chunks():
    yield sys.argv[2].encode() * 100_000
    print("half way", flush=True)
    while not os.path.exists(sys.argv[1] + "/.go"):
        time.sleep(0.01)
    yield sys.argv[2].encode()
write_bytes(sys.argv[1] + "/out", chunks())
"""


def test_two_processes_on_one_file_leave_the_whole_file_of_one_that_succeeded(tmp_path):
    processes = {text: start_program(WRITING, tmp_path, text, fresh=True) for text in ("a", "bb")}
    assert [each.stdout.readline() for each in processes.values()] == ["half way\n"] * 2
    (tmp_path / ".go").touch()
    for process in processes.values():
        process.communicate(timeout=60)
    winners = [text for text, process in processes.items() if process.returncode == 0]
    assert (tmp_path / "out").read_text() in [text * 100_001 for text in winners]
