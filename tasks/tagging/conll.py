"""CoNLL column files: a word a line, and a blank line after each sentence."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator

from core.errors import InputError, listing, log
from core.text import TextFile
from data.tables.table import detect_format
from tasks.tagging.chunks import OUTSIDE, Spelling, is_chunk_tag, mark_entities
from tasks.tagging.sentences import DOCUMENT_START, LAYOUTS, Sentence, TaggedFile

_BLANKS = re.compile(r"[ \t]+")
# As CoNLL-U heads its sentences. A word that is "#" has no "=" after it.
_SURE_COMMENT = re.compile(r"# ?(\w[\w .:-]* =( |$)|new(doc|par)\b)")
# CoNLL-U's lines for a contraction as written (1-2), and for a word left unsaid (1.1).
_NOT_A_WORD = re.compile(r"\d+[-.]\d+(\t[^\t]*){9}")
_TAG_START = re.compile(r"[BIESLUM][-_][^\W\d]")
_NUMBER = re.compile(r"\d{1,9}([-.]\d+)?")
_MAX_ENTITY_TAGS = 2000
_LINES_SNIFFED = 5000

Rows = list[list[str]]
# A sentence's document, and the numbers of its lines.
Block = tuple[int, list[int]]


def is_conll(file: TextFile) -> bool:
    """Tells whether a text file starts with columns of words and tags."""
    if (kind := detect_format(file)) not in ("csv", "text"):
        return False
    lines = [line.strip() for line in itertools.islice(file.lines(), _LINES_SNIFFED)]
    blocks = [block for _, block in _blocks(lines)]
    rows = [lines[n - 1].split() for block in blocks for n in block if lines[n - 1][0] != "#"]
    width = _usual_width(rows) if rows else 0
    usual = [row for row in rows if len(row) == width]
    # Sentences would differ in length.
    if width < 2 or 3 * len(usual) < 2 * len(rows):
        return False
    first, *_, last = map(collections.Counter, zip(*usual, strict=True))
    if _holds_entities(first) or mark_entities(last) or set(last) == {OUTSIDE}:
        return True
    return 1 < len(blocks) < len(rows) and kind == "text"


def read_conll(
    file: TextFile, word_column: int | None = None, tag_column: int | None = None
) -> TaggedFile:
    """Reads a file's sentences. The columns count from 1."""
    path = file.path
    raw_lines = list(file.lines())
    lines = [line.strip(" \t") for line in raw_lines]
    blocks = _without_comments(path, lines, list(_blocks(lines)))
    if not blocks:
        raise InputError(f"{path} holds no words.")
    numbers = [number for _, block in blocks for number in block]
    fields = _split_lines(path, {number: raw_lines[number - 1] for number in numbers})
    for number in numbers:
        if not fields[number][0]:  # An empty word keeps its place in the line.
            lines[number - 1] = raw_lines[number - 1].rstrip(" \t")

    if _is_header(list(fields.values())):
        log.info("%s: line %d is a header, and is left out.", path, numbers[0])
        del blocks[0][1][0]
        blocks = [(document, block) for document, block in blocks if block]

    rows = [[fields[number] for number in block] for _, block in blocks]
    word_index, tag_index = _choose_columns(path, rows, word_column, tag_column)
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
            if line.startswith(("# newdoc", "#newdoc")):
                document += 1
        elif _NOT_A_WORD.fullmatch(line):
            continue
        elif line.strip() and not line.startswith(DOCUMENT_START):
            block.append(number)
            is_above_words &= line.startswith("#")
        else:
            if block:
                yield document, block
            block, is_above_words = [], True
            if line.startswith(DOCUMENT_START):
                document += 1


def _without_comments(path: str, lines: list[str], blocks: list[Block]) -> list[Block]:
    """Drops the lines above a sentence that start with #, unless they look like a word's."""
    if not any(lines[block[0] - 1].startswith("#") for _, block in blocks):
        return blocks
    all_lines = (lines[number - 1] for _, block in blocks for number in block)
    is_word = _word_line_test([line for line in all_lines if not line.startswith("#")])

    def is_comment(number: int) -> bool:
        return lines[number - 1].startswith("#") and not is_word(lines[number - 1])

    comments = [n for _, block in blocks for n in itertools.takewhile(is_comment, block)]
    if comments:
        log.info("%s: read as comments: lines %s.", path, listing(comments, 5))
    kept = ((document, list(itertools.dropwhile(is_comment, block))) for document, block in blocks)
    return [(document, block) for document, block in kept if block]


def _word_line_test(word_lines: list[str]) -> Callable[[str], bool]:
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
    """Tells whether the first row names a column of words, and ends in none of the others' tags."""
    *names, last = rows[0]
    if len(rows) < 2 or not {"word", "token", "form"}.intersection(map(str.lower, names)):
        return False
    return not is_chunk_tag(last) and all(row[-1] != last for row in rows[1:])


def _split_at_tabs(line: str) -> list[str]:
    """Splits a line at tabs, between which a word or a tag may hold spaces."""
    return [field.strip(" ") for field in line.split("\t")]


def _split_around_tag(line: str) -> list[str]:
    """Splits a line at blanks, but for those in a last tag such as B-Job Title."""
    fields = _BLANKS.split(line)
    starts = [index for index, field in enumerate(fields) if index and _TAG_START.match(field)]
    if not starts or is_chunk_tag(fields[-1]):
        return fields
    return [*fields[: starts[-1]], " ".join(fields[starts[-1] :])]


def _usual_width(rows: Rows) -> int:
    return collections.Counter(map(len, rows)).most_common(1)[0][0]


def _split_lines(path: str, lines: dict[int, str]) -> dict[int, list[str]]:
    """Returns each line's fields, by the first way to split that gives all lines as many."""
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


def _choose_columns(
    path: str, sentences: list[Rows], word_column: int | None, tag_column: int | None
) -> tuple[int, int | None]:
    """Returns the indexes of the words and of any tags. The flags count from 1.

    Without a flag, the words come first and the tags last. Only a column that counts the words,
    or one of entity tags, shows another order.
    """
    rows = list(itertools.chain.from_iterable(sentences))
    width = len(rows[0])
    columns = [collections.Counter(row[index] for row in rows) for index in range(width)]
    if word_column and word_column > width:
        raise InputError(f"{path} has {width} columns, so --word_column={word_column} is none.")
    word = word_column - 1 if word_column else None
    tag = tag_column - 1 if tag_column else width - 1
    entities = [i for i, values in enumerate(columns) if i != word and _holds_entities(values)]

    first = 0
    if word is None and width in (2, 3) and _counts_words(sentences):
        first = 0 if width == 2 and entities else 1
    if entities and tag_column is None and tag not in entities:
        leads = entities[0] == first and len(columns[first]) < len(columns[tag])
        if leads or tag == word:
            tag = entities[0]
        elif entities[0] != first and len(columns[tag]) > 1 and not mark_entities(columns[tag]):
            raise InputError(
                f"{path}: column {entities[0] + 1} marks entities, and the last has other tags.\n"
                f"Pass --tag_column={entities[0] + 1} or --tag_column={width}."
            )
    if word is None:
        word = first
        if tag == first < width - 1:
            word = max(range(first + 1, width), key=lambda index: len(columns[index]))
        if word:
            log.info("%s: the words are in column %d. See --word_column.", path, word + 1)
    if width > 2 and all(map(_NUMBER.fullmatch, columns[word])):
        raise InputError(
            f"{path}: column {word + 1} holds numbers, not words. Name the words' column and the "
            "tags'; for CoNLL-U's parts of speech, --word_column=2 --tag_column=4. If it numbers "
            "the sentences, add a header that names sentence, word and tag."
        )
    return word, tag if tag != word and tag < width else None


def _holds_entities(values: collections.Counter[str]) -> bool:
    if len(values) > _MAX_ENTITY_TAGS or not mark_entities(values):
        return False
    return all(map(Spelling.of(values).fits, values))


def _counts_words(sentences: list[Rows]) -> bool:
    """Tells whether the first column goes up by one from word to word."""
    firsts = [[row[0] for row in rows] for rows in sentences]
    if not all(value.isdecimal() and len(value) < 10 for each in firsts for value in each):
        return False
    return {int(b) - int(a) for each in firsts for a, b in itertools.pairwise(each)} == {1}
