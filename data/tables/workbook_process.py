"""A program: from a workbook on standard input to its cells, as lines of JSON.

Calamine holds a sheet as one rectangle, and aborts its process when that does not fit. One stray
cell in the far corner is enough, so it gets a process of its own, with a limit on its memory.

The first line lists the sheets. Each other is a sheet's name, a row's number and its cells.
"""

import contextlib
import json
import sys

MAX_MEMORY_BYTES = 1500 << 20


def _text(value: object) -> str:
    """As a spreadsheet saves the cell in a CSV file."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.15g}"
    return str(value).replace("\r\n", "\n")


def _print_cells(wanted: str) -> None:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(sys.stdin.buffer)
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


def _main() -> None:
    from python_calamine import CalamineError

    with contextlib.suppress(ImportError, ValueError):  # Windows and macOS have no such limit.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        _print_cells(sys.argv[1])
    except CalamineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
