"""A program: from a workbook on standard input to its cells, as lines of JSON.

Calamine holds a sheet as one rectangle, and aborts its process when that does not fit. One stray
cell in the far corner is enough, so it gets a process of its own, with a limit on its memory.

The first line lists the sheets. Each other is a sheet's name, a row's number and its cells.
"""

import contextlib
import io
import json
import re
import sys
import zipfile

MAX_MEMORY_BYTES = 1500 << 20
# In place of a formula that has no value. No workbook can hold this text otherwise.
UNCOMPUTED = "\uffff"

# Calamine gives an error such as #N/A as an empty cell, so it is handed those cells as text.
_XLSX_ERROR = re.compile(rb'(<(?:\w+:)?c [^<>]*\bt=")e"')
_ODS_ERROR = re.compile(rb'office:value-type="\w+" office:[\w-]+="0?" calcext:value-type="error"')
# A program leaves a formula's value out, or writes 0 and asks for all to be computed on loading.
_FORMULA = rb'<c (r="\w+")%s[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>'
_FORMULA_WITHOUT_VALUE = re.compile(_FORMULA % (rb'(?![^<>]*t="str")', b""))
_FORMULA_WITH_PLACEHOLDER = re.compile(_FORMULA % (b"", b"0?"))
# The records of an error, and of a formula that gave one. They cannot be rewritten in place.
_XLS_ERROR = re.compile(
    rb"\x05\x02\x08\0.{6}[\0\x07\x0f\x17\x1d$*]\x01|\x06\0.{8}\x02\0[\0\x07\x0f\x17\x1d$*]\0{3}\xff\xff",
    re.DOTALL,
)


def _with_errors_as_text(content: bytes) -> io.BytesIO:
    if not content.startswith(b"PK"):
        if _XLS_ERROR.search(content):
            sys.exit("it has cells with an error such as #N/A, which .xls does not pass on")
        return io.BytesIO(content)
    rewritten, marker = io.BytesIO(), rb'<c \1 t="str"><v>%s</v></c>' % UNCOMPUTED.encode()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(rewritten, "w") as new:
        settings = old.read("xl/workbook.xml") if "xl/workbook.xml" in old.namelist() else b""
        is_stale = b'fullCalcOnLoad="1"' in settings
        formula = _FORMULA_WITH_PLACEHOLDER if is_stale else _FORMULA_WITHOUT_VALUE
        for name in old.namelist():
            part = old.read(name)
            if name.startswith("xl/worksheets/"):
                part = formula.sub(marker, _XLSX_ERROR.sub(rb'\1str"', part))
            elif name == "content.xml":
                part = _ODS_ERROR.sub(b'office:value-type="string"', part)
            new.writestr(name, part)
    rewritten.seek(0)
    return rewritten


def _text(value: object) -> str:
    """Writes a cell as a spreadsheet does in a CSV file."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.15g}"
    return str(value).replace("\r\n", "\n")


def _print_cells(wanted: str) -> None:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(_with_errors_as_text(sys.stdin.buffer.read()))
    sheets = [each for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    named = [each.name for each in sheets if each.name.strip().casefold() == wanted.casefold()]
    numbered = [name for place, name in enumerate(visible, 1) if str(place) == wanted]
    print(json.dumps(visible))
    for name in (named or numbered) if wanted else visible:
        sheet = workbook.get_sheet_by_name(name)
        # The rows come from the sheet's first, and the cells from the first column in use.
        for number, row in enumerate(sheet.iter_rows() if sheet.start else (), 1):
            if row.count("") < len(row):
                print(json.dumps([name, number, list(map(_text, row))], ensure_ascii=False))


if __name__ == "__main__":
    with contextlib.suppress(ImportError, ValueError):  # Windows and macOS have no such limit.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _print_cells(sys.argv[1])  # The last line of a traceback is the cause that the user sees.
