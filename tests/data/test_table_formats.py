"""Tables that are no CSV: workbooks, Parquet, JSON, labelled lines and folders."""

import json
import struct
import zipfile
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from core.errors import BadRows, InputError
from core.text import TextFile
from data.corpus import read_documents
from data.tables.inputs import open_inputs
from data.tables.text_columns import ColumnNames, TextTable
from tests.support import python, write
from tests.table_files import WRITERS, class_label, write_parquet, write_xlsx

HEADER = ("text", "label")


def read(path, sheet=None, **names):
    """Each row's texts and labels."""
    source = TextTable.open(TextFile(str(path), sheet=sheet), ColumnNames(**names))
    columns = source.text_columns + source.label_columns
    rows = source.table.rows(BadRows(str(path), False))
    return [tuple(cells[column] for column in columns) for _, cells in rows]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_format_is_known_by_its_content(tmp_path, kind):
    path = WRITERS[kind](tmp_path / "table", [HEADER, ("café, <cold>", 1), ("=1", 2)])
    assert read(path) == [("café, <cold>", "1"), ("=1", "2")]


def test_an_old_workbook_with_a_title_has_its_numbers_read_as_they_are_shown():
    assert read(Path(__file__).with_name("reviews.xls")) == [("café, cold", "1"), ("404", "2.5")]


def test_the_sheet_with_the_table_is_found_and_rivals_need_the_flag(tmp_path):
    sheets = {"Notes": [["Made in May"]], "Old": [HEADER, ("o", "a")], "Dev": [HEADER, ("d", "b")]}
    assert read(write_xlsx(tmp_path / "one.xlsx", sheets, hidden=["Old"])) == [("d", "b")]
    path = write_xlsx(tmp_path / "two.xlsx", sheets)
    with pytest.raises(InputError, match=r"(?s)'Old', 'Dev'.*--sheet"):
        read(path)
    assert read(path, " dev") == read(path, "3") == [("d", "b")]
    with pytest.raises(InputError, match="It has 'Notes', 'Old', 'Dev'"):
        read(path, "Test")


def test_a_bad_row_of_a_sheet_is_named_by_its_number_there(tmp_path):
    rows = [
        [],
        {"C2": "text", "D2": "label"},
        *[{f"C{n}": "a", f"D{n}": "b"} for n in range(3, 40)],
    ]
    with pytest.raises(InputError, match="line 40"):
        read(write_xlsx(tmp_path / "t.xlsx", {"One": [*rows, {"C40": "a", "E40": "stray"}]}))


def test_a_stray_cell_in_the_far_corner_of_a_sheet_is_refused(tmp_path):
    with pytest.raises(InputError, match="stray cell"):
        read(write_xlsx(tmp_path / "t.xlsx", {"One": [HEADER, {"XFD1048576": "x"}]}))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_that_is_cut_short_is_refused(tmp_path, kind):
    path = Path(WRITERS[kind](tmp_path / "table", [HEADER, ("a", "b")]))
    with pytest.raises(InputError, match=r"not a workbook that can be read|damaged"):
        read(write(path, path.read_bytes()[:200]))


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_a_small_file_that_expands_too_far_is_refused(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("core.decompression.ALWAYS_ALLOWED_BYTES", 10_000)
    with pytest.raises(InputError, match="expands"):
        read(WRITERS[kind](tmp_path / "table", [HEADER, *[("a" * 10_000, "b")] * 200]))


def test_parquet_gives_the_names_that_it_stores_for_numbered_labels(tmp_path):
    names = class_label("bad", "good")
    rows = [HEADER, ("a", 1), ("b", 0), ("c", -1)]
    path = write_parquet(tmp_path / "one", rows, label=names)
    assert read(path) == [("a", "good"), ("b", "bad"), ("c", "-")]
    for feature in ([names], {"_type": "List", "feature": names}):
        path = write_parquet(tmp_path / "several", [HEADER, ("a", [1, 0])], label=feature)
        assert read(path) == [("a", '["good", "bad"]')]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_corpus_has_a_document_a_row(tmp_path, kind):
    rows = [("id", "Story"), (1, "It rained."), (2, "It snowed.")]
    _, documents = read_documents(TextFile(WRITERS[kind](tmp_path / "t", rows)), "auto", "story")
    assert list(documents) == [["It rained."], ["It snowed."]]


@pytest.mark.parametrize(
    "content",
    [
        "__label__a cold, and thin\n\n__label__b warm\n",
        "cold, and thin\t__label__a\nwarm __label__b\n",
        "__label__a , cold, and thin\n__label__b,warm\n",
    ],
)
def test_fasttexts_label_may_stand_at_either_end(tmp_path, content):
    assert read(write(tmp_path / "t", content)) == [("cold, and thin", "a"), ("warm", "b")]


def test_one_line_with_several_labels_makes_lists_of_all(tmp_path):
    path = write(tmp_path / "t", "__label__a|b cold\n__label__c __label__d warm\n")
    assert read(path) == [("cold", '["a|b"]'), ("warm", '["c", "d"]')]


def test_a_table_of_fasttexts_labels_stays_a_table(tmp_path):
    path = write(tmp_path / "t", "label\ttext\n__label__a\tcold\n__label__b\twarm\n")
    assert read(path) == [("cold", "__label__a"), ("warm", "__label__b")]


def test_trecs_labels_are_coarse_unless_the_fine_ones_are_named(tmp_path, caplog):
    path = write(tmp_path / "t", "NUM:date When is 9:15 , then ?\nHUM:ind Who ?\n")
    assert read(path) == [("When is 9:15 , then ?", "NUM"), ("Who ?", "HUM")]
    assert "--label_column=fine_label" in caplog.text
    assert [label for _, label in read(path, label="fine_label")] == ["NUM:date", "HUM:ind"]


def test_a_folder_has_a_folder_for_each_label(tmp_path, caplog):
    write(tmp_path / "bad/0.txt", "Cold.\r\nAnd thin.\r\n")
    write(tmp_path / "good/1", "Café.".encode("utf-16"))
    write(tmp_path / "unsup/2.txt", "Soup.")
    for name in ("README", "good/.DS_Store", "good/Thumbs.db", ".git/HEAD"):
        write(tmp_path / name, "no example")
    write(tmp_path / "good/empty.txt", "\n")
    assert read(tmp_path) == [("Cold.\nAnd thin.", "bad"), ("Café.", "good"), ("Soup.", "-")]
    assert "README" in caplog.text and "empty.txt is empty" in caplog.text
    assert read(tmp_path / "bad") == [("Cold.\nAnd thin.",)]
    with pytest.raises(InputError, match=r"(?s)no folders.*a folder for each label"):
        TextTable.open(TextFile(str(tmp_path / "bad")), ColumnNames()).require_labels(ColumnNames())


@pytest.mark.parametrize(
    ("name", "cause"),
    [("train/bad/0.txt", "holds folders"), ("train/a.csv", "a table"), ("a.csv", "--data_dir")],
)
def test_a_folder_of_splits_is_not_taken_for_one_of_labels(tmp_path, name, cause):
    write(tmp_path / name, "text")
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "value",
    [
        {"train": [["a", "b"]], "test": []},
        {"text": {"0": "a"}, "label": {"0": "b"}},
        {"text": ["a", "b"], "label": ["c", "d"]},
    ],
)
def test_one_json_object_of_many_rows_is_told_what_is_read(tmp_path, value, indent):
    with pytest.raises(InputError, match=r"(?s)one JSON object.*an object for each row"):
        read(write(tmp_path / "t.json", json.dumps(value, indent=indent)))


def test_fields_that_only_some_rows_of_a_tsv_have_must_be_named(tmp_path):
    path = write(tmp_path / "t", '5.0\ta\tb\n3.2\tc\tthe "d\tsource\tsource\n1\te\tf\n')
    with pytest.raises(InputError, match="line 2: the row has 5 fields, and --column_names 3"):
        read(path, header="score,sentence1,sentence2")
    rows = read(path, header="score,sentence1,sentence2,source1,source2")
    assert rows == [("a", "b", "5.0"), ("c", 'the "d', "3.2"), ("e", "f", "1")]


def test_a_field_too_many_before_the_label_is_a_bad_row(tmp_path):
    with pytest.raises(InputError, match="line 2"):
        read(write(tmp_path / "t", "a\tgood\nb\tc\tbad\nd\tbad\n"), header="text,label")


@pytest.mark.parametrize("num_before", [1, 40])
@pytest.mark.parametrize(("text", "label"), [("v2", "v1"), ("v1", "v2")])
def test_a_cell_under_no_name_is_a_bad_row(tmp_path, num_before, text, label):
    """It may be a note, or a comma may have split a text and moved the label."""
    lines = ["v1,v2,,,", *["ham,é,,,"] * num_before, "spam,win,now,or never,", *["ham,b,,,"] * 2]
    path = write(tmp_path / "t", "\n".join(lines))
    with pytest.raises(InputError, match=rf"line {num_before + 2}: .*quotes, and a column a name"):
        read(path, text=text, label=label)
    with pytest.raises(
        InputError, match=r"(?s)'v1', 'v2'.*--text_column.*--label_column.*fastText"
    ):
        read(path)


def test_an_unnamed_column_that_most_rows_fill_stays_apart(tmp_path):
    assert read(write(tmp_path / "t", "label,text,\na,b,7\nc,d,8\n")) == [("b", "a"), ("d", "c")]


def edited(path, *replacements):
    """The workbook, with these replacements in its XML."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            for old, new in replacements:
                part = part.replace(old, new)
            archive.writestr(name, part)
    return path


def with_label_cell(tmp_path, cell, settings=""):
    path = WRITERS["xlsx"](tmp_path / "t.xlsx", [HEADER, ("a", 7), ("b", 1)])
    return edited(path, ('<c r="B2"><v>7</v></c>', cell), ("</sheets>", f"</sheets>{settings}"))


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        ('<c r="B2" s="1" t="e"><f>NA()</f><v>#N/A</v></c>', "#N/A"),
        ('<c r="B2"><f>1-1</f><v>0</v></c>', "0"),
        ('<c r="B2" t="str"><f>""</f><v></v></c>', ""),
    ],
)
def test_a_formula_reads_as_a_spreadsheet_shows_it(tmp_path, cell, label):
    assert read(with_label_cell(tmp_path, cell)) == [("a", label), ("b", "1")]


@pytest.mark.parametrize(
    ("value", "settings"), [("<v />", ""), ("", ""), ("<v>0</v>", '<calcPr fullCalcOnLoad="1"/>')]
)
def test_a_formula_that_was_never_computed_stops(tmp_path, value, settings):
    with pytest.raises(InputError, match="row 2: a formula has no value"):
        read(with_label_cell(tmp_path, f'<c r="B2"><f>1+1</f>{value}</c>', settings))


def test_an_error_is_text_in_ods_and_stops_in_xls(tmp_path):
    path = WRITERS["ods"](tmp_path / "t.ods", [HEADER, ("a", "#N/A")])
    error = ' office:string-value="" calcext:value-type="error"><text:p>#N/A'
    assert read(edited(path, ("><text:p>#N/A", error))) == [("a", "#N/A")]
    record = struct.pack("<5H2B", 0x205, 8, 1, 1, 0, 0x2A, 1)
    old = Path(__file__).with_name("reviews.xls").read_bytes()
    with pytest.raises(InputError, match=r"(?s)#N/A.*Save it as .xlsx"):
        read(write(tmp_path / "t.xls", old[: -len(record)] + record))


def test_parquet_may_have_nanoseconds_and_pandas_index(tmp_path):
    times = pyarrow.array([1_000_000_001], pyarrow.timestamp("ns"))
    parquet.write_table(pyarrow.table({"text": ["a"], "label": times}), tmp_path / "one")
    assert read(tmp_path / "one") == [("a", "1970-01-01 00:00:01.000000001")]
    path = write_parquet(tmp_path / "two", [("note", "label", "__index_level_0__"), ("a", "b", 7)])
    assert read(path) == [("a", "b")]


def test_parquet_is_read_without_pandas(tmp_path):
    times = pyarrow.array([1_000_000_001], pyarrow.timestamp("ns"))
    parquet.write_table(pyarrow.table({"text": ["a"], "label": times}), tmp_path / "t")
    program = """
import sys
sys.modules["pandas"] = None
from core.text import TextFile
from data.tables.table import open_table
print(*open_table(TextFile(sys.argv[1]), ["text"]).read())
"""
    assert python(program, tmp_path / "t") == "(1, ['a', '1970-01-01 00:00:01.000000001'])\n"


def test_sparks_folder_of_parts_is_one_table(tmp_path):
    for number, row in enumerate([("a", "x"), ("b", "y")]):
        write_parquet(tmp_path / f"part-0000{number}-c000.snappy.parquet", [HEADER, row])
    write(tmp_path / "_SUCCESS", "")
    assert read(tmp_path) == [("a", "x"), ("b", "y")]


def test_plain_lines_are_a_table_of_their_parts(tmp_path):
    file = TextFile(write(tmp_path / "t.txt", "a, b ||| c ||| d\n\ne\n"))
    table = open_inputs(file, ["text"], ColumnNames(), ["first", "second"])
    assert list(table.rows(BadRows("", False))) == [(1, ["a, b", "c ||| d"]), (3, ["e", ""])]
