import json
import textwrap

import pytest

import bertkit
from tests.support import refusal, write

FIRST = ["Dr. Lee measured 3.5 litres of rain in the old garden.", "It had rained all week & more."]
SECOND = ["这家酒店很干净。", "服务也很好！"]
TEXTS = [" ".join(FIRST), "", "".join(SECOND), " ".join(FIRST)]
EXPECTED = "\n".join([*FIRST, "", *SECOND, "", ""])


def prepared(tmp_path, source, **flags):
    bertkit.run("prepare-corpus", input_file=source, output_file=tmp_path / "corpus.out", **flags)
    return (tmp_path / "corpus.out").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\n".join(filter(None, TEXTS))),
        ("paragraphs.txt", "\r\n\r\n".join(TEXTS).encode("utf-16")),
        ("rows.csv", "\n".join(["id,Body", *(f'1,"{text}"' for text in TEXTS)])),
        ("rows.jsonl", "\n".join(json.dumps({"text": text}) for text in TEXTS)),
        (
            "wiki_00",
            "\n".join(
                json.dumps({"id": "1", "url": "", "title": "T", "text": f"T\n\n{t}"}) for t in TEXTS
            ),
        ),
        (
            "wiki_01",
            "".join(
                f'<doc id="1" url="" title="T">\nT\n\n{text.replace("&", "&amp;")}\n</doc>\n'
                for text in TEXTS
            ),
        ),
    ],
)
def test_every_form_gives_the_same_corpus(tmp_path, caplog, name, content):
    assert prepared(tmp_path, write(tmp_path / name, content)) == EXPECTED
    assert "1 duplicates" in caplog.text


def test_each_file_of_a_folder_is_a_document_and_wrapped_lines_are_joined(tmp_path):
    write(tmp_path / "in/a.txt", textwrap.fill(" ".join(FIRST * 6), 70))
    write(tmp_path / "in/b/c.txt", "\n\n".join(SECOND))
    write(tmp_path / "in/.DS_Store", b"\0\0\0\1")
    assert prepared(tmp_path, tmp_path / "in") == "\n".join([*FIRST * 6, "", *SECOND, "", ""])


def test_files_that_are_not_text_are_skipped_on_request(tmp_path, caplog):
    write(tmp_path / "in/AA/a.txt", "Hello.")
    write(tmp_path / "in/AB/b.pdf", b"%PDF-1.7")
    flags = {"input_file": tmp_path / "in/*", "output_file": tmp_path / "out"}
    assert "--skip_bad_rows" in refusal("prepare-corpus", **flags)
    assert prepared(tmp_path, tmp_path / "in/*", skip_bad_rows=True) == "Hello.\n\n"
    assert "b.pdf is a PDF" in caplog.text


def test_a_share_of_the_documents_is_held_out(tmp_path):
    source = write(tmp_path / "in.txt", "\n".join(f"Text {number}." for number in range(200)))
    kept = prepared(tmp_path, source, held_out_file=tmp_path / "held", held_out_fraction=0.1)
    sides = [set(text.strip().split("\n\n")) for text in (kept, (tmp_path / "held").read_text())]
    assert (len(sides[0]), len(sides[1]), len(sides[0] | sides[1])) == (180, 20, 200)


def test_bad_input_leaves_an_earlier_output_alone(tmp_path):
    flags = {"output_file": write(tmp_path / "out", "earlier")}
    source = write(tmp_path / "in.jsonl", '{"words": "Hello."}')
    assert "--text_column" in refusal("prepare-corpus", **flags, input_file=source)
    assert "no text" in refusal("prepare-corpus", **flags, input_file=write(tmp_path / "e", "\n"))
    assert (tmp_path / "out").read_text() == "earlier"


def test_bad_bytes_are_dropped_from_plain_text_and_stop_a_table(tmp_path, caplog):
    content = "text\nCafé.\n".encode() + b"Te\xffa.\n"
    assert prepared(tmp_path, write(tmp_path / "a.txt", content)) == "text\n\nCafé.\n\nTea.\n\n"
    assert caplog.text.count("dropped 1 bytes") == 1
    flags = {"input_file": write(tmp_path / "a.csv", content), "output_file": tmp_path / "out"}
    assert "line 3: not valid UTF-8" in refusal("prepare-corpus", **flags)
