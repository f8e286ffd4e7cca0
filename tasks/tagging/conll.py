"""CoNLL column files: a word a line, and a blank line after each sentence."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator

from core.errors import InputError, listing, log
from core.text import TextFile
from tasks.tagging.chunks import is_chunk_tag
from tasks.tagging.conll_columns import Rows, choose_columns
from tasks.tagging.sentences import DOCUMENT_START, LAYOUTS, Sentence, TaggedFile

_BLANKS = re.compile(r"[ \t]+")
# As CoNLL-U heads its sentences. A word that is "#" has no "=" after it.
_SURE_COMMENT = re.compile(r"# ?(\w[\w .:-]* =( |$)|new(doc|par)\b)")
# CoNLL-U's lines for a contraction as written (1-2), and for a word left unsaid (1.1).
_NOT_A_WORD = re.compile(r"\d+[-.]\d+(\t[^\t]*){9}")
_TAG_START = re.compile(r"[BIESLUM][-_][^\W\d]")

# A sentence's document, and the numbers of its lines.
Block = tuple[int, list[int]]


def read_conll(
    file: TextFile, word_column: int | None = None, tag_column: int | None = None
) -> TaggedFile:
    """Columns count from 1."""
    path = file.path
    raw_lines = list(file.lines())
    lines = [line.strip(" \t") for line in raw_lines]
    blocks = _without_comments(path, lines, list(_blocks(lines)))
    if not blocks:
        raise InputError(f"{path} holds no words.")
    numbers = [number for _, block in blocks for number in block]
    fields = _split_lines(path, {number: raw_lines[number - 1] for number in numbers})
    if empty := [number for number in numbers if not fields[number][0]]:
        log.warning("%s: an empty word is read as [UNK], on lines %s.", path, listing(empty))
        for number in empty:
            lines[number - 1] = raw_lines[number - 1].rstrip(" \t")

    if _is_header(list(fields.values())):
        log.info("%s: line %d is a header, and is left out.", path, numbers[0])
        del blocks[0][1][0]
        blocks = [(document, block) for document, block in blocks if block]

    rows = [[fields[number] for number in block] for _, block in blocks]
    word_index, tag_index = choose_columns(path, rows, word_column, tag_column)
    sentences = []
    for (document, block), own_rows in zip(blocks, rows, strict=True):
        tags = None if tag_index is None else [row[tag_index] for row in own_rows]
        sentences.append(Sentence([row[word_index] for row in own_rows], tags, block, document))
    return TaggedFile(path, sentences, lines)


def _blocks(lines: list[str]) -> Iterator[Block]:
    document = 0
    block: list[int] = []
    is_above_words = True
    for number, line in enumerate(itertools.chain(lines, [""]), start=1):
        if is_above_words and _SURE_COMMENT.match(line):
            document += "newdoc" in line[:9]
        elif _NOT_A_WORD.fullmatch(line):
            continue
        elif line.strip() and not line.startswith(DOCUMENT_START):
            block.append(number)
            is_above_words &= line.startswith("#")
        else:
            if block:
                yield document, block
            block, is_above_words = [], True
            document += line.startswith(DOCUMENT_START)


def _without_comments(path: str, lines: list[str], blocks: list[Block]) -> list[Block]:
    """Above a sentence, a line that starts with # is a comment unless it is like the words'."""
    if not any(lines[block[0] - 1].startswith("#") for _, block in blocks):
        return blocks
    all_lines = (lines[number - 1] for _, block in blocks for number in block)
    is_word = _likeness_test([line for line in all_lines if not line.startswith("#")])

    def is_comment(number: int) -> bool:
        return lines[number - 1].startswith("#") and not is_word(lines[number - 1])

    comments = [n for _, block in blocks for n in itertools.takewhile(is_comment, block)]
    if comments:
        log.info("%s: read as comments: lines %s.", path, listing(comments, 5))
    kept = ((document, list(itertools.dropwhile(is_comment, block))) for document, block in blocks)
    return [(document, block) for document, block in kept if block]


def _likeness_test(word_lines: list[str]) -> Callable[[str], bool]:
    if not word_lines:
        return lambda line: True
    split = _split_at_tabs if all("\t" in line for line in word_lines) else _split_around_tag
    rows = list(map(split, word_lines))
    width = _usual_width(rows)
    are_numbered = all(row[0].isdecimal() for row in rows)
    end_in_entity_tags = all(is_chunk_tag(row[-1]) for row in rows)

    def is_like_them(line: str) -> bool:
        row = split(line)
        lacks_tag = end_in_entity_tags and not is_chunk_tag(row[-1])
        return len(row) == width and not are_numbered and not lacks_tag

    return is_like_them


def _is_header(rows: Rows) -> bool:
    """Whether the first row names a column of words, and ends in no tag that the others have."""
    *names, last = rows[0]
    if len(rows) < 2 or not {"word", "token", "form"}.intersection(map(str.lower, names)):
        return False
    return not is_chunk_tag(last) and all(row[-1] != last for row in rows[1:])


def _split_at_tabs(line: str) -> list[str]:
    """Between tabs, a word or a tag may hold spaces."""
    return [field.strip(" ") for field in line.split("\t")]


def _split_around_tag(line: str) -> list[str]:
    """At blanks, but for those in a last tag such as B-Job Title."""
    fields = _BLANKS.split(line)
    starts = [index for index, field in enumerate(fields) if index and _TAG_START.match(field)]
    if not starts or is_chunk_tag(fields[-1]):
        return fields
    return [*fields[: starts[-1]], " ".join(fields[starts[-1] :])]


def _usual_width(rows: Rows) -> int:
    return collections.Counter(map(len, rows)).most_common(1)[0][0]


def _split_lines(path: str, lines: dict[int, str]) -> dict[int, list[str]]:
    """Each line's fields, by the first way to split that gives all lines as many."""
    is_tabbed = any("\t" in line.strip(" \t") for line in lines.values())
    faults = []
    for split in (_BLANKS.split, _split_at_tabs if is_tabbed else _split_around_tag):
        rows = {number: split(line.strip(" \t")) for number, line in lines.items()}
        width = _usual_width(list(rows.values()))
        tags = {row[-1] for row in rows.values() if len(row) == width}
        for number, row in rows.items():
            if len(row) == width - 1 and lines[number][0] in " \t" and row[-1] in tags:
                row.insert(0, "")
            # Beside B-PER, "B-PER NNP" is more likely a stray field than another type.
            elif split is _split_around_tag and row[-1].rpartition(" ")[0] in tags:
                row[-1:] = row[-1].split(" ")
        odd = [number for number, row in rows.items() if len(row) != width]
        if not odd:
            return rows
        faults.append((len(odd), odd[0], len(rows[odd[0]]), width))
    _, number, found, width = min(faults)
    raise InputError(
        f"{path}, line {number}: {found} columns, where most lines have {width}. If a word or a "
        f"tag holds a space, put tabs between the columns.\n{LAYOUTS}"
    )
