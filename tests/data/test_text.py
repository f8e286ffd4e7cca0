import bz2
import gzip
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core import text
from core.errors import InputError
from core.json_text import read_json
from core.text import read_lines, read_pipe, stating_encoding
from tests.support import write

LINES = ["The café’s menu is short", "", "and “quoted” in\ttwo places"]
LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"), max_size=20)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, ending, pack):
    content = pack(ending.join(LINES).encode(encoding))
    assert list(read_lines(write(tmp_path / "file", content))) == LINES
    assert [line for group in read_pipe(io.BytesIO(content), "pipe") for line in group] == LINES


@given(st.lists(LINE), st.sampled_from(["utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]))
def test_any_lines_come_back_as_written(lines, encoding, ending):
    with tempfile.TemporaryDirectory() as folder:
        content = "".join(line + ending for line in lines).encode(encoding)
        assert list(read_lines(write(Path(folder) / "file", content))) == lines


def test_characters_survive_the_border_between_chunks(tmp_path):
    lines = ["中文 é" * 50] * 9000
    assert list(read_lines(write(tmp_path / "file", "\r\n".join(lines)))) == lines


def test_an_encoding_that_cannot_be_told_names_the_line_and_the_flag(tmp_path):
    path = write(tmp_path / "file", "header\n这家酒店的房间很干净\n".encode("gb18030"))
    with pytest.raises(InputError, match=r"(?s)line 2.*--encoding"):
        list(read_lines(path))
    with stating_encoding("gb18030"):
        assert list(read_lines(path))[1] == "这家酒店的房间很干净"


def test_a_stray_byte_is_dropped_with_a_warning(tmp_path, caplog):
    path = write(tmp_path / "file", "é é é\n".encode() + b"a\xffb\n")
    assert list(read_lines(path)) == ["é é é", "ab"]
    assert "line 2" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"text" * 1000)[:-9], "cut short"),
        (bz2.compress(b"text"), "archive"),
        (b"PK\x03\x04\x14\x00", "workbook"),
        (bytes([0, 0, 1, 2] * 50), "not a text file"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        list(read_lines(write(tmp_path / "file", content)))


def test_a_line_past_the_limit_is_refused(tmp_path):
    endless = gzip.compress(b"short\n" + b"x" * (text.MAX_LINE_LENGTH + 1), compresslevel=1)
    with pytest.raises(InputError, match="line 2: longer than"):
        list(read_lines(write(tmp_path / "file", endless)))


@pytest.mark.parametrize("depth", [text.MAX_JSON_DEPTH + 1, 100_000])
def test_json_past_the_nesting_limit_is_refused(tmp_path, depth):
    with pytest.raises(InputError, match="nested"):
        read_json(write(tmp_path / "file", '{"a":' + "[" * depth + "]" * depth + "}"))


def test_broken_json_names_its_line(tmp_path):
    with pytest.raises(InputError, match="line 3"):
        read_json(write(tmp_path / "file", '{\n"a": 1,\n"b" 2}'))
