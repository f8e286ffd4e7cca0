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

LINES = ["Le colis est arrivé très en retard, je suis déçu.", "", "La qualité\tn’était pas là."]
LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"), max_size=20)
CHINESE = "这家酒店的房间很干净，服务也很好，我们下次还会再来这里住。"
ENGLISH = "The parcel arrived two weeks late, and the box that it came in was torn and wet."
RUSSIAN = "Номер в гостинице был очень чистым, и мы обязательно приедем сюда ещё раз."


@pytest.fixture
def read(tmp_path):
    return lambda content, encoding=None: list(read_lines(write(tmp_path / "f", content), encoding))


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
        assert list(read_lines(write(Path(folder) / "file", content), None)) == lines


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
def test_one_lone_accent_is_read_in_utf_8_and_else_needs_the_flag(read, line):
    lines = ["text,label", "a plain row,1", f"{line},0", "another row,1"]
    content = "\n".join(lines)
    assert read(content) == read(content.encode("cp1252"), "cp1252") == lines
    with pytest.raises(InputError, match=r"(?s)line 3: not valid UTF-8.*--encoding"):
        read(content.encode("cp1252"))


@pytest.mark.parametrize("num_chunks", [1, 8])
def test_utf_8_is_known_where_its_first_accent_straddles_a_chunks_end(read, num_chunks):
    lines = [ENGLISH[:63]] * (num_chunks * CHUNK_BYTES // 64 - 1) + [f"{ENGLISH[:63]}é"]
    assert read("\n".join(lines)) == lines


@pytest.mark.parametrize("line", ["a +AGEAYgBj- b", "a ~{<:Ky2;S{#,~} b", "\x07\x01", "GIF89a is"])
def test_ascii_is_never_taken_for_a_code(read, line):
    assert read(line) == [line]


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        (CHINESE, "gb18030"),
        (RUSSIAN, "cp1251"),
        ("Το δέμα μου δεν ήρθε ακόμα και θέλω επιστροφή χρημάτων.", "cp1253"),
        ("Przesyłka dotarła z opóźnieniem i była uszkodzona, proszę o zwrot pieniędzy.", "cp1250"),
        (f"{ENGLISH} It’s £5.", "cp1252"),
    ],
)
def test_another_encoding_is_read_and_named(read, caplog, line, encoding):
    assert read(f"header\n{line}\n".encode(encoding)) == ["header", line]
    assert "is not UTF-8" in caplog.text and "--encoding" in caplog.text


@pytest.mark.parametrize(("text", "encoding"), [("a 中", "big5"), ("谢谢", "gbk")])
def test_the_flag_wins_even_where_the_bytes_are_utf_8(read, caplog, text, encoding):
    content = text.encode(encoding)
    assert read(content, encoding) == piped(content, encoding) == [text]
    assert not caplog.text


def test_the_flag_holds_for_a_pipe_that_starts_in_ascii():
    assert piped(b"a\n" * CHUNK_BYTES + RUSSIAN.encode("cp1251"), "cp1251")[-1] == RUSSIAN


@pytest.mark.parametrize(
    "lines",
    [
        ["é é é", "a|b"],
        [CHINESE, f"{CHINESE}|{CHINESE}", CHINESE],
        ["déjà vu", "crème brûlée| à côté", "un café"],
        [ENGLISH, f"{ENGLISH}|", f"{ENGLISH} It’s late."],
    ],
    ids=["accents", "Chinese", "French", "English"],
)
def test_a_bad_byte_in_utf_8_stops_unless_it_may_be_dropped(tmp_path, caplog, lines):
    file = TextFile(write(tmp_path / "file", "\n".join(lines).encode().replace(b"|", b"\xe9\xff")))
    read = file.lines()
    assert next(read) == lines[0]
    with pytest.raises(InputError, match=r"(?s)line 2: not valid UTF-8.*--encoding"):
        next(read)
    assert list(file.lines(drop_bad_bytes=True)) == [line.replace("|", "") for line in lines]
    assert "dropped 2 bytes" in caplog.text and "line 2" in caplog.text


def test_two_encodings_in_one_file_stop_at_the_second(read):
    line = f"{RUSSIAN}\n"
    with pytest.raises(InputError, match="line 4: not valid UTF-8"):
        read(line.encode() * 3 + line.encode("cp1251") * 300)


def test_utf_8_is_not_garbled_however_late_it_follows_another_encoding(read):
    line = f"{RUSSIAN}\n"
    with pytest.raises(InputError, match=r"(?s)not valid UTF-8.*--encoding"):
        read(line.encode("cp1251") * 120_000 + line.encode())


def test_a_corpus_may_lose_stray_bytes_but_not_its_letters(tmp_path):
    english = f"{ENGLISH}\n".encode()
    russian = f"{RUSSIAN}\n".encode("cp1251")
    with pytest.raises(InputError, match=r"(?s)line 301.*--encoding"):
        list(TextFile(write(tmp_path / "f", english * 300 + russian * 300)).lines(True))
    strays = TextFile(write(tmp_path / "f", english * 300 + (b"\xe9" + english * 2) * 1500))
    assert list(strays.lines(drop_bad_bytes=True)) == [ENGLISH] * 3300


def test_an_english_start_does_not_settle_the_encoding_of_the_rest(read):
    content = (f"{ENGLISH}\n" * 300 + f"{RUSSIAN}\n" * 300).encode("cp1251")
    with pytest.raises(InputError, match=r"(?s)line 301.*--encoding"):
        read(content)


def test_a_bad_bytes_line_is_counted_over_chunks(read):
    with pytest.raises(InputError, match="line 20001"):
        read(("é" + "x" * 99 + "\n").encode() * 20_000 + b"a\xffb")


def test_a_models_files_must_be_utf_8(tmp_path):
    path = write(tmp_path / "file", f'{{"a": "{RUSSIAN}"}}'.encode("cp1251"))
    for reader in (read_json, lambda path: list(read_lines(path))):
        with pytest.raises(InputError, match=r"save the file as UTF-8.$"):
            reader(path)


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
