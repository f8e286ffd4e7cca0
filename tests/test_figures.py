"""The README repeats headline figures. Each must stand where its row's link leads."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
# A whole number, so that neither "88" in "88.7" nor the digits of "F1" and "SST-2" count.
FIGURE = re.compile(r"(?<![\w.-])\d+(?:[.,]\d+)*(?:e-?\d+)?")
LINK = re.compile(r"\]\(([^)#]+)#([^)]+)\)")


def section(text, anchor):
    """The lines between a heading and the next one."""
    for part in re.split(r"^#+ ", text, flags=re.M):
        heading, *lines = part.split("\n")
        if heading.lower().replace(" ", "-") == anchor:
            return lines
    raise AssertionError(f"no heading has the anchor {anchor}")


def headline_rows():
    lines = section((ROOT / "README.md").read_text(encoding="utf-8"), "figures")
    _header, _rule, *rows = [line for line in lines if line.startswith("|")]
    return rows


def check_row(row, root):
    label, score, comparison = row.strip("| ").split("|")
    link = LINK.search(label)
    assert link, f"the row links to no section: {row}"
    assert len(FIGURE.findall(score)) == 1, f"the row must have one score: {row}"
    figures = set(FIGURE.findall(f"{score} {comparison}"))
    page, anchor = link.groups()
    lines = section((root / page).read_text(encoding="utf-8"), anchor)
    # On one line, since another task may happen to have the same score.
    is_found = any(figures <= set(FIGURE.findall(line)) for line in lines)
    assert is_found, f"no line of {page}#{anchor} has {sorted(figures)}"


def test_each_headline_figure_stands_in_the_section_that_it_links_to():
    rows = headline_rows()
    assert rows
    for row in rows:
        check_row(row, ROOT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("70.5", "70.6", "no line"),
        ("70.5", "70", "no line"),
        ("70.5", "2", "no line"),
        ("70.5", "61.0", "no line"),
        ("80.1", "80.2", "no line"),
        ("#scores", "#times", "no line"),
        ("#scores", "#gone", "no heading"),
        ("#scores", "", "links to no section"),
        ("70.5", "70.5, 80.1", "one score"),
    ],
)
def test_a_row_that_departs_from_its_page_is_caught(tmp_path, old, new, message):
    page = "# Scores\n| SST-2 | 70.5 | 80.1 |\n| RTE | 61.0 | 66.0 |\n# Times\n| SST-2 | 12 |\n"
    (tmp_path / "page.md").write_text(page)
    row = "| [SST-2](page.md#scores) | 70.5 | 80.1 in the paper |"
    check_row(row, tmp_path)
    with pytest.raises(AssertionError, match=message):
        check_row(row.replace(old, new), tmp_path)
