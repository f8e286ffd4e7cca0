"""Files with a label and a text on each line, and no columns: fastText's and TREC's."""

import re
from collections.abc import Iterator

from core.errors import log
from core.text import TextFile
from data.tables.cells import Contents, Row, as_cell, is_filled
from data.tables.header import FirstLines

# It may stand anywhere in a line. fastText's own example files put a comma after it.
_FASTTEXT_LABEL = re.compile(r'(?<!\S)"?__label__([^\s,"]+)"?(?:\s*[,;](?=\s)|,)?', re.IGNORECASE)
_TREC_LINE = re.compile(r"\s*(([A-Z]+):[a-z]+)\s+(\S.*)")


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
