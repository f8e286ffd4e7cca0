"""The sheets of an .xlsx, .xls or .ods file, as rows of text."""

import contextlib
import io
import json
import os
import subprocess
import sys
import zipfile

from core.decompression import check_expansion
from core.errors import InputError, listing
from core.files import read_chunks
from data.tables import workbook_process

# Each row that holds anything, with its number.
Sheet = list[tuple[int, list[str]]]

_COMMAND = (sys.executable, workbook_process.__file__)


def read_sheets(path: str, wanted: str | None) -> dict[str, Sheet]:
    """Reads the sheet of this name or number, or else all that are neither hidden nor empty."""
    content = b"".join(read_chunks(path))
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_expansion(path, len(content), sum(part.file_size for part in archive.infolist()))

    sheets: dict[str, Sheet] = {}
    with subprocess.Popen(
        [*_COMMAND, (wanted or "").strip()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "utf-8", "RUST_BACKTRACE": "0"},
    ) as process:
        assert process.stdin and process.stdout and process.stderr
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(content)
        names = process.stdout.readline()
        size = 0
        for line in process.stdout:
            size += len(line)
            check_expansion(path, len(content), size)
            if line.endswith(b"\n"):
                name, number, cells = json.loads(line)
                sheets.setdefault(name, []).append((number, cells))
        complaint = process.stderr.read().decode(errors="replace").strip()

    if process.returncode:
        raise _failure(path, complaint)
    if wanted and not sheets:
        found = listing(map(repr, json.loads(names)), 12)
        raise InputError(f"--sheet: {path} has no rows in a sheet {wanted!r}. It has {found}.")
    if not sheets:
        raise InputError(f"{path} is empty.")
    return sheets


def _failure(path: str, complaint: str) -> InputError:
    if "memory" in complaint.lower() or "Cell limit" in complaint:
        return InputError(
            f"{path} takes more than {workbook_process.MAX_MEMORY_BYTES >> 20:,} MB to read as a "
            "workbook.\nDelete any stray cell far from the table, or save the sheet as CSV."
        )
    cause = complaint.rpartition("\n")[2]
    return InputError(
        f"{path} is not a workbook that can be read ({cause}).\n"
        "Save it as .xlsx or CSV, without a password. If it is an archive, unpack it."
    )
