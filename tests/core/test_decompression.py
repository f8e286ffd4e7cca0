import gzip
import io
import random

import pytest

from core import decompression
from core.errors import InputError
from core.json_text import read_json
from core.text import TextFile, read_lines
from tests.support import tracing_memory, write


def piped(path):
    with open(path, "rb") as pipe:
        for _ in TextFile("pipe").piped_lines(pipe):
            pass


@pytest.mark.parametrize("read", [read_lines, read_json, piped])
def test_a_small_gzip_of_gigabytes_is_refused_in_little_memory(tmp_path, read):
    megabyte = gzip.compress((b" " * 1023 + b"\n") * 1024)
    path = write(tmp_path / "file", gzip.compress(b'{"data":\n') + megabyte * 4096)
    TextFile(write(tmp_path / "short", "text")).text()  # chardet loads its models once.
    with tracing_memory() as most_bytes:
        with pytest.raises(InputError, match="expands to more than 100 times"):
            read(path)
        assert most_bytes() < 20 << 20


@pytest.fixture
def real_text(monkeypatch):
    """Larger than what is always allowed, and hard to pack."""
    monkeypatch.setattr(decompression, "ALWAYS_ALLOWED_BYTES", 1000)
    return random.Random(0).randbytes(20_000).hex("\n", 20).encode()


def test_text_that_turns_to_filler_is_refused_before_its_first_line_is_used(tmp_path, real_text):
    content = gzip.compress("é\n".encode() + real_text + b"\n" * (8 << 20))
    with pytest.raises(InputError, match="expands"):
        read_lines(write(tmp_path / "file", content))


def test_only_a_gzip_that_is_held_whole_has_a_limit_on_its_size(tmp_path, monkeypatch, real_text):
    monkeypatch.setattr(decompression, "MAX_WHOLE_BYTES", 1000)
    packed = write(tmp_path / "packed", gzip.compress(real_text))
    assert len(list(read_lines(packed))) == 1000
    groups = TextFile("pipe").piped_lines(io.BufferedReader(io.BytesIO(gzip.compress(real_text))))
    assert sum(map(len, groups)) == 1000
    assert TextFile(write(tmp_path / "plain", real_text)).text() == real_text.decode()
    with pytest.raises(InputError, match="read whole"):
        TextFile(packed).text()
