"""Labelled texts without columns: fastText's and TREC's lines, and IMDB's folder for each label."""

import os
import re
from collections.abc import Iterator

from core import filesystem
from core.errors import InputError, listing, log
from core.text import TextFile
from data.tables.cells import UNLABELLED, Contents, Row, as_cell, is_filled
from data.tables.header import FirstLines

# It may stand anywhere in a line. fastText's own example files put a comma after it.
_FASTTEXT_LABEL = re.compile(r'(?<!\S)"?__label__([^\s,"]+)"?(?:\s*[,;](?=\s)|,)?', re.IGNORECASE)
_TREC_LINE = re.compile(r"\s*(([A-Z]+):[a-z]+)\s+(\S.*)")
_LAYOUT = "A folder is read as a folder for each label, with a text file for each example in it."
_UNLABELLED_FOLDERS = ("unsup", "unlabeled", "unlabelled")
_LEFT_BY_THE_SYSTEM = ("thumbs.db", "desktop.ini", "__macosx")
_TABLE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".xls", ".ods")


def labelled_lines(file: TextFile, head: FirstLines) -> Contents | None:
    """Reads the file if most of its first lines are in one of these layouts."""
    texts = [text for _, text in head]
    # In a table with such labels, the first line is a header and has none.
    if _FASTTEXT_LABEL.search(texts[0]) and _most_match(texts, _FASTTEXT_LABEL):
        return _fasttext(file)
    if _TREC_LINE.match(texts[0]) and _most_match(texts, _TREC_LINE):
        log.info(
            "%s has TREC's labels. The coarse ones are read unless --label_column=fine_label.", file
        )
        return Contents(["text", "label", "fine_label"], lambda: _trec_rows(file))
    return None


def _most_match(texts: list[str], pattern: re.Pattern[str]) -> bool:
    return 2 * sum(bool(pattern.search(text)) for text in texts) > len(texts)


def _fasttext(file: TextFile) -> Contents:
    def lines() -> Iterator[str]:
        return (text.replace(",__label__", " __label__") for text in file.lines())

    has_several = any(len(_FASTTEXT_LABEL.findall(text)) > 1 for text in lines())

    def rows() -> Iterator[Row]:
        for line, text in filter(is_filled, enumerate(lines(), 1)):
            labels = _FASTTEXT_LABEL.findall(text)
            cell = as_cell(labels) if has_several and labels else "".join(labels)
            yield line, [_FASTTEXT_LABEL.sub("", text).strip(), cell]

    return Contents(["text", "label"], rows)


def _trec_rows(file: TextFile) -> Iterator[Row]:
    for line, text in filter(is_filled, enumerate(file.lines(), 1)):
        match = _TREC_LINE.match(text)
        yield line, [match[3], match[2], match[1]] if match else [text, "", ""]


def folder_contents(folder: TextFile) -> Contents:
    """Reads a row from each file. A folder of files alone holds texts without labels."""
    labels, loose = _entries(folder.path)
    if labels and loose:
        log.info("%s: left out, as they are in no label's folder: %s.", folder, listing(loose))
    names = [] if labels else loose
    for label in labels:
        inner, files = _entries(os.path.join(folder.path, label))
        if inner:
            raise InputError(
                f"{os.path.join(folder.path, label)} holds folders ({listing(inner, 3)}).\n"
                f"{_LAYOUT} Name the one that holds the labels' folders."
            )
        names += [f"{label}/{name}" for name in files]
    if not names:
        raise InputError(f"{folder} holds no texts.\n{_LAYOUT}")
    texts = {number: folder.inside(name) for number, name in enumerate(names, 1)}
    for file in texts.values():
        if file.path.casefold().removesuffix(".gz").endswith(_TABLE_ENDINGS):
            raise InputError(
                f"{file} is a table. Name it and not its folder, or pass --data_dir.\n{_LAYOUT}"
            )

    def rows() -> Iterator[Row]:
        for number, file in list(texts.items()):
            name = names[number - 1]
            label = name.rpartition("/")[0]
            label = UNLABELLED if label.casefold() in _UNLABELLED_FOLDERS else label
            if text := "\n".join(file.lines()).strip():
                yield number, [name, text, label] if labels else [name, text]
            else:
                log.warning("%s is empty, and is left out.", texts.pop(number))

    return Contents(["file", "text", "label"] if labels else ["file", "text"], rows)


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """Lists the folders in it, and the files, but no hidden ones."""
    folders: list[str] = []
    files: list[str] = []
    for name in sorted(filesystem.listdir(folder)):
        if not name.startswith(".") and name.casefold() not in _LEFT_BY_THE_SYSTEM:
            (folders if filesystem.isdir(os.path.join(folder, name)) else files).append(name)
    return folders, files
