"""Reading the unlabelled texts that a teacher is to tag."""

from collections.abc import Sequence

from data.tables.table import first_lines
from data.tables.text_columns import ColumnNames
from tasks.common.distillation import read_texts
from tasks.tagging.options import NerOptions
from tasks.tagging.reading import is_tag_table, read_tagged
from tasks.tagging.sentences import Sentence, TaggedFile
from tasks.tagging.words import find_words


def read_unlabelled(path: str, options: NerOptions) -> TaggedFile:
    """A raw text a line, or any layout that is read for prediction."""
    file = options.text_file(path)
    if is_tag_table(file, options) or _has_a_word_a_line([line for _, line in first_lines(file)]):
        return read_tagged(path, options, is_to_predict=True)
    texts = (text for [text] in read_texts(path, options, ColumnNames(), 1))
    words = ([text[start:end] for start, end in find_words(text)] for text in texts)
    return TaggedFile(path, [Sentence(each, None, [], n) for n, each in enumerate(words) if each])


def _has_a_word_a_line(lines: Sequence[str]) -> bool:
    """Sentences differ in length, and a CoNLL file's lines do not."""
    widths = [len(line.split()) for line in lines if not line.startswith(("#", "-DOCSTART-"))]
    return len(widths) > 3 and len(set(widths)) == 1
