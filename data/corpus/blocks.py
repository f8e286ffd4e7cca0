"""A corpus, a sentence a line, read as blocks of whole documents in constant memory."""

from collections.abc import Iterator, Sequence

from core.text import read_lines

# Documents, each a list of its lines.
Block = list[list[str]]

# What a line costs in memory beyond its characters, so that tiny lines cannot swell a block.
_LINE_OVERHEAD = 16


def read_blocks(paths: Sequence[str], encoding: str | None, block_size: int) -> Iterator[Block]:
    """Blocks of about `block_size` characters.

    The last takes up a small remainder, which alone might lack other documents to pair with.
    """
    full: Block = []
    filling: Block = []
    size = 0
    for document, document_size in _documents(paths, encoding, block_size // 2):
        filling.append(document)
        size += document_size
        if full and size >= block_size // 4:
            yield full
            full = []
        if size >= block_size:
            full, filling, size = filling, [], 0
    if full or filling:
        yield full + filling


def _documents(
    paths: Sequence[str], encoding: str | None, largest: int
) -> Iterator[tuple[list[str], int]]:
    """A blank line or a file's end ends a document. One too large for a block is divided."""
    for path in paths:
        lines: list[str] = []
        size = 0
        for line in map(str.strip, read_lines(path, encoding)):
            if line:
                lines.append(line)
                size += len(line) + _LINE_OVERHEAD
            if lines and (not line or size >= largest):
                yield lines, size
                lines, size = [], 0
        if lines:
            yield lines, size
