"""Writing rows in each of the formats that tables are read from."""

import json
import zipfile
from xml.sax.saxutils import escape

_OFFICE = "http://schemas.openxmlformats.org"
_OASIS = "urn:oasis:names:tc:opendocument:xmlns"


def write_xlsx(path, sheets, hidden=()):
    """`sheets` has each one's rows under its name. A row may be a dict from cells such as B7."""
    listed = links = ""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, (name, rows) in enumerate(sheets.items(), 1):
            state = "hidden" if name in hidden else "visible"
            listed += f'<sheet name="{name}" sheetId="{number}" state="{state}" r:id="r{number}"/>'
            links += _link(f"r{number}", "worksheet", f"worksheets/sheet{number}.xml")
            body = "".join(_xlsx_row(line, row) for line, row in enumerate(rows, 1))
            content = f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            archive.writestr(f"xl/worksheets/sheet{number}.xml", content)
        namespace = f'xmlns:r="{_OFFICE}/officeDocument/2006/relationships"'
        workbook = f"<workbook {namespace}><sheets>{listed}</sheets></workbook>"
        archive.writestr("xl/workbook.xml", workbook)
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = _link("r1", "officeDocument", "xl/workbook.xml")
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
    return str(path)


def _link(name, kind, target):
    kind = f"{_OFFICE}/officeDocument/2006/relationships/{kind}"
    return f'<Relationship Id="{name}" Type="{kind}" Target="{target}"/>'


def _xlsx_row(line, row):
    if not isinstance(row, dict):
        row = {f"{chr(ord('A') + column)}{line}": value for column, value in enumerate(row)}
    cells = (
        f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        if isinstance(value, str)
        else f'<c r="{place}"><v>{value}</v></c>'
        for place, value in row.items()
    )
    return f"<row>{''.join(cells)}</row>"


def write_ods(path, rows):
    def cell(value):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        text = f"<text:p>{escape(str(value))}</text:p>"
        return f"<table:table-cell office:value-type={kind}>{text}</table:table-cell>"

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    names = " ".join(f'xmlns:{name}="{_OASIS}:{name}:1.0"' for name in ("office", "table", "text"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {names}><office:body><office:spreadsheet>"
            f'<table:table table:name="Sheet1">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return str(path)


def write_parquet(path, rows, **features):
    """The first row is the header. `features` describe columns as Hugging Face does."""
    import pyarrow
    from pyarrow import parquet

    table = pyarrow.table({name: values for name, *values in zip(*rows, strict=True)})
    if features:
        described = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": described})
    parquet.write_table(table, path)
    return str(path)


def class_label(*names):
    return {"_type": "ClassLabel", "names": names}


WRITERS = {
    "xlsx": lambda path, rows: write_xlsx(path, {"Sheet1": rows}),
    "ods": write_ods,
    "parquet": write_parquet,
}
