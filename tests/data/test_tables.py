import csv
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import BadRows, InputError
from core.text import TextFile
from data.tables.cells import decimal_mark, parse_number
from data.tables.spreadsheet import write_csv
from data.tables.table import ColumnRole, open_table
from tests.support import write, write_table

CELL = st.text("ab ,;|\t\"'\né中", max_size=8).map(lambda text: f"x{text}x")


def cells(path, skip=False, names=()):
    table = open_table(TextFile(path), ["text", "label"], names)
    columns = table.find(["text"]), table.find(["label"])
    bad_rows = BadRows(path, skip)
    rows = [tuple(row[column].strip() for column in columns) for _, row in table.rows(bad_rows)]
    bad_rows.summarize()
    return rows


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"one, two",a\nthree,b\n',
        "text;label\none, two;a\nthree;b",
        "text\tlabel\r\none, two\ta\r\n\r\n\t\r\nthree\tb\r\n",
        'Reviews of 2026\n\n Text , LABEL ,,\n"one, two",a,,\n,,,\nthree,b,,\n',
        "text;label;\none, two;a;0\nthree;b;1\n",
        'text,label,"Notes\n(optional)"\n"one, two",a,\nthree,b,\n',
        'text,label,n\r"one, two",a,"x\ny"\rthree,b,\r',
        'Label,\ntext,label\n"one, two",a\nthree,b\n',
        "Made by;Ann\nOn;Monday\n\ntext;label\none, two;a\nthree;b\n",
        "sep=;\nlabel;text\na;one, two\nb;three\n",
        'text,label\n"one, two",a\ntext,label\nthree,b\n',
        '{"text": "one, two", "label": "a"}\n\n{"label": "b", "text": "three", "id": 2}\n',
        json.dumps([{"text": "one, two", "label": "a"}, {"text": "three", "label": "b"}], indent=2),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert cells(write(tmp_path / "table", content)) == [("one, two", "a"), ("three", "b")]


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_comes_back(rows, separator):
    with tempfile.TemporaryDirectory() as folder:
        path = write_table(Path(folder) / "table", [("text", "label"), *rows], delimiter=separator)
        assert cells(path) == rows


def test_a_quote_that_never_closes_is_text_in_a_tsv(tmp_path):
    path = write(tmp_path / "table", 'text\tlabel\n"one\ta\ntwo"\tb\n')
    assert cells(path) == [('"one', "a"), ('two"', "b")]


def test_a_quote_that_never_closes_is_an_error_in_a_csv(tmp_path):
    with pytest.raises(InputError, match="line 3"):
        cells(write(tmp_path / "table", 'text,label\none,a\n"two,b\nthree,c\n'))


@pytest.mark.parametrize("row", ["two", "two,b,c"])
def test_a_row_of_another_width_is_named_or_skipped_and_counted(tmp_path, caplog, row):
    path = write(tmp_path / "table", f"text,label\none,a\n{row}\n")
    with pytest.raises(InputError, match=r"(?s)line 3.*--skip_bad_rows"):
        cells(path)
    assert cells(path, skip=True) == [("one", "a")]
    assert "skipped 1 bad rows" in caplog.text


def test_a_file_without_a_header_takes_names(tmp_path):
    assert cells(write(tmp_path / "table", "a\tone\n"), names=["label", "text"]) == [("one", "a")]
    headed = write(tmp_path / "headed", "Text,Label\none,a\n")
    assert cells(headed, names=["label", "text"]) == [("one", "a")]


@pytest.mark.parametrize(
    "content",
    ["id,text,kind\n1,a,b\n2,text,label\n3,c,d\n", "id,said,kind\n1,a,b\n2,c,label\n3,e,f\n"],
)
def test_a_row_that_reads_like_a_header_stays_a_row(tmp_path, content):
    file = TextFile(write(tmp_path / "table", content))
    assert open_table(file, ["text", "label"]).columns[0] == "id"


def test_a_short_row_does_not_make_stray_quotes_join_others(tmp_path):
    path = write(tmp_path / "table", 'text\tlabel\n"one\ta\ntwo\tb\n15"\tc\nshort\n')
    assert cells(path, skip=True) == [('"one', "a"), ("two", "b"), ('15"', "c")]


def test_no_text_becomes_a_formula(tmp_path):
    write_csv(str(tmp_path / "out.csv"), [["=1+1", "+a", "-a", " @a", "\tb", "-2.5", "é=b"]])
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open(tmp_path / "out.csv", encoding="utf-8-sig") as file:
        assert next(csv.reader(file)) == ["'=1+1", "'+a", "'-a", "' @a", "'\tb", "-2.5", "é=b"]


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("1,5", ",", 1.5),
        ("1.234,5", ",", 1234.5),
        ("1,234", ".", 1234),
        ("12%", ".", 0.12),
        ("1,5", ".", None),
        ("nan", ".", None),
        ("1e999", ".", None),
        ("−2", ".", -2),
    ],
)
def test_numbers_are_read_as_spreadsheets_write_them(cell, mark, value):
    assert parse_number(cell, mark) == value


def test_a_number_that_could_mean_two_things_is_reported():
    assert decimal_mark(["1,234", "2"], ",") == (".", "1,234")
    assert decimal_mark(["1,234", "2,5"], ",") == (",", None)


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    content = 'text,"label\n(one)"\n"a\n\nb",x\n\nc,y\n"d\ne",x\nf,y\n'
    table = open_table(TextFile(write(tmp_path / "table", content)), ["text"])
    lines = [line for line, _ in table.rows(BadRows("", False))]
    assert lines == [3, 7, 8, 10]
    assert list(map(table.row_number, lines)) == [2, 4, 5, 6]


def test_a_column_is_the_flags_else_the_learned_one_else_a_usual_one(tmp_path):
    table = open_table(TextFile(write(tmp_path / "table", "Note,Title,text\na,b,c\n")), ["text"])
    role = ColumnRole(["body", "text"], "text_column")
    assert table.require(role, "note", "title") == table.require(role, "1") == 0
    assert table.require(role, learned="title") == 1
    assert table.require(role, learned="gone") == 2
    assert table.column(ColumnRole(["label"])) is None
    with pytest.raises(InputError, match=r"(?s)no column '4'.*'Note'.*--text_column"):
        table.column(role, "4")


@pytest.mark.parametrize(
    "content",
    [
        'text,label\nok,a\n"Urgent: late,a\ncharged twice,b\nscreen is 15",c\nrefund,b\n',
        'label;text\na;ok\nb;"Urgent: late\na;screen is 15"\nb;refund\n',
        'text,label\nok,0.5\n"Urgent: late,1.5\nscreen is 15",2.5\nrefund,3\n',
    ],
)
def test_a_stray_quote_that_takes_in_whole_rows_stops(tmp_path, content):
    with pytest.raises(InputError, match="line 3: a quote opens"):
        cells(write(tmp_path / "table", content))


def test_a_stray_quote_among_plain_lines_stops(tmp_path):
    file = TextFile(write(tmp_path / "table", 'ok\n"Urgent\nscreen is 15"\n'))
    with pytest.raises(InputError, match="line 2: a quote opens"):
        list(open_table(file, ["text"], ["text"]).rows(BadRows("", False)))


def test_a_text_of_several_lines_with_commas_is_one_text(tmp_path):
    content = 'text,label\n"Dear Ann,\nhello, again\nbye",a\nok,b\n'
    assert cells(write(tmp_path / "table", content))[0] == ("Dear Ann,\nhello, again\nbye", "a")


def test_single_quotes_are_quoting_only_where_the_table_needs_them(tmp_path):
    content = "label;text\na;'won; it''s late'\nb;\"Horn\" is new\n"
    assert cells(write(tmp_path / "a", content)) == [
        ("won; it's late", "a"),
        ('"Horn" is new', "b"),
    ]
    assert cells(write(tmp_path / "b", "'text','label'\n'won','a'\n")) == [("won", "a")]
    assert cells(write(tmp_path / "c", "text,label\n'won',a\n")) == [("'won'", "a")]
