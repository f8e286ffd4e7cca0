"""What docs/files.md promises of text files."""

import bz2
import gzip
import io
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.errors import InputError
from core.files import CHUNK_BYTES
from core.json_text import MAX_JSON_DEPTH, read_json
from core.text import MAX_LINE_LENGTH, TextFile, read_lines
from tests.support import write

LINES = ["The café’s menu is short", "", "and “quoted” in\ttwo places"]
LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"), max_size=20)
CHINESE = "这家酒店的房间很干净，服务也很好，我们下次还会再来这里住。"
RUSSIAN = "Номер в гостинице был очень чистым, и мы обязательно приедем сюда ещё раз."


@pytest.fixture
def read(tmp_path):
    return lambda content, *encoding: list(read_lines(write(tmp_path / "file", content), *encoding))


def piped(content, encoding=None):
    groups = TextFile("pipe", encoding).piped_lines(io.BufferedReader(io.BytesIO(content)))
    return [line for group in groups for line in group]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_reads_the_same_however_it_was_saved(read, caplog, encoding, ending, pack):
    content = pack(ending.join(LINES).encode(encoding))
    assert read(content) == piped(content) == LINES
    assert bool(caplog.text) == (encoding == "cp1252")


@settings(max_examples=25)
@given(st.lists(LINE), st.sampled_from(["utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]))
def test_any_lines_come_back_as_written(lines, encoding, ending):
    with tempfile.TemporaryDirectory() as folder:
        content = "".join(line + ending for line in lines).encode(encoding)
        assert list(read_lines(write(Path(folder) / "file", content))) == lines


def test_characters_survive_the_border_between_chunks(read):
    lines = ["中文 é" * 50] * 3000
    assert read("\r\n".join(lines)) == lines


def test_only_line_endings_end_a_line(read):
    assert read("a\u2028b\x0cc\x85d\ne\rf\n") == ["a\u2028b\x0cc\x85d", "e\rf"]


def test_files_joined_with_cat_lose_every_mark(read):
    assert read("a\n".encode("utf-8-sig") * 2) == ["a", "a"]


@pytest.mark.parametrize(
    "line", ["café", "It costs £5.", "a naïve plan", "Müller", "5 €", "it’s", "São Paulo", "20°"]
)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_one_lone_accent_or_sign_is_read_right(read, line, encoding):
    lines = ["text,label", "a plain row,1", f"{line},0", "another row,1"]
    assert read("\n".join(lines).encode(encoding)) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_long_start_in_ascii_does_not_settle_the_encoding(read, encoding):
    lines = ["x" * 99] * (CHUNK_BYTES // 40) + LINES
    assert read("\n".join(lines).encode(encoding)) == lines


@pytest.mark.parametrize(("line", "encoding"), [(CHINESE, "gb18030"), (RUSSIAN, "cp1251")])
def test_another_encoding_is_read_with_a_warning_that_names_the_flag(read, caplog, line, encoding):
    assert read(f"header\n{line}\n".encode(encoding)) == ["header", line]
    assert "is not UTF-8" in caplog.text and "--encoding" in caplog.text


def test_a_stated_encoding_settles_what_is_too_short_to_tell(read, caplog):
    content = "a 中\n".encode("big5")
    assert read(content, "big5") == piped(content, "big5") == ["a 中"]
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_stated_encoding_leaves_unicode_files_alone(read, encoding):
    assert read(CHINESE.encode(encoding), "cp1251") == [CHINESE]


@pytest.mark.parametrize(
    "lines",
    [
        ["é é é", "a|b"],
        ["café", "a|b"],
        [CHINESE, f"{CHINESE}|{CHINESE}", CHINESE],
        ["déjà vu", "crème brûlée| à côté", "un café"],
    ],
    ids=["accents", "one accent", "in the fullest line", "among accents"],
)
def test_a_stray_byte_in_utf_8_is_dropped_and_its_line_named(read, caplog, lines):
    content = "\n".join(lines).encode().replace(b"|", b"\xff")
    assert read(content) == [line.replace("|", "") for line in lines]
    assert "line 2" in caplog.text


def test_a_stray_bytes_line_is_counted_over_chunks(read, caplog):
    content = ("é" + "x" * 99 + "\n").encode() * 20_000 + b"a\xffb"
    assert read(content)[-1] == "ab"
    assert "line 20001" in caplog.text


@pytest.mark.parametrize("content", ["é é é\n".encode() + b"a\xffb\nc\xfe", b"caf\xe9\n"])
def test_a_file_warns_once_however_often_it_is_read(tmp_path, caplog, content):
    file = TextFile(write(tmp_path / "file", content))
    assert list(file.lines()) == list(file.lines()) == file.text().splitlines()
    assert len(caplog.records) == 1


def test_a_pipes_lines_come_as_soon_as_they_arrive():
    reading_end, writing_end = os.pipe()
    with open(reading_end, "rb") as pipe, open(writing_end, "wb", buffering=0) as writer:
        writer.write("één\ntw".encode())
        groups = TextFile("pipe").piped_lines(pipe)
        assert next(groups) == ["één"]
        writer.write(b"ee\n")
        assert next(groups) == ["twee"]


def test_nothing_is_no_lines(read):
    assert read(b"") == piped(b"") == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"text" * 1000, mtime=0)[:-9], "cut short"),
        (bz2.compress(b"text"), "archive"),
        (b"PK\x03\x04\x14\x00", "workbook"),
        (b"%PDF-1.7\n", "PDF"),
        (bytes(range(256)) * 4, "not a text file"),
        ("some text".encode("utf-16")[:-1], "not valid utf-16"),
    ],
    ids=["gzip", "bzip2", "zip", "PDF", "binary", "half a character"],
)
def test_what_is_not_text_is_refused(read, content, cause):
    for reader in (read, piped):
        with pytest.raises(InputError, match=cause):
            reader(content)


def test_a_line_past_the_limit_is_refused(read):
    endless = gzip.compress(b"short\n" + b"x" * (MAX_LINE_LENGTH + 1), compresslevel=1)
    with pytest.raises(InputError, match="line 2: longer than 50,000,000"):
        read(endless)


def test_one_json_object_may_be_longer_than_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr("core.text.MAX_LINE_LENGTH", 10)
    assert read_json(write(tmp_path / "file", '\ufeff{"a": "0123456789"}')) == {"a": "0123456789"}


def nested(depth):
    return '{"b": [], "a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def test_json_may_be_nested_100_deep(tmp_path):
    assert "a" in read_json(write(tmp_path / "file", nested(100)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (nested(MAX_JSON_DEPTH + 1), "nested"),
        (nested(100_000), "nested"),
        ('{\n"a": 1,\n"b" 2}', "line 3"),
        ('{"a": ' + "1" * 5000 + "}", "not valid JSON"),
        ("[1]", "expected a JSON object"),
    ],
    ids=["deep", "very deep", "broken", "a long number", "an array"],
)
def test_bad_json_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_json(write(tmp_path / "file", content))


def test_utf8_is_known_after_a_long_run_without_spaces(tmp_path):
    text = '{"a":"' + "QUJD" * 80_000 + '","b":"▁"}'
    assert TextFile(write(tmp_path / "compact.json", text)).text() == text
