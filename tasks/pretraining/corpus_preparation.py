"""`bertkit prepare-corpus`: from raw documents to a corpus with a sentence a line."""

import collections
import contextlib
import hashlib
import math
from collections.abc import Iterator

import sentencex

from core import filesystem
from core.errors import InputError, log
from core.files import check_output_file, expand_globs, replacing
from core.progress import Progress
from data.corpus import Document, read_documents
from tasks.pretraining.options import CorpusOptions

# Among several files, a smaller one is taken for one document and a larger for a collection.
_MAX_SINGLE_DOCUMENT_SIZE = 2_000_000


def run(options: CorpusOptions) -> None:
    paths = expand_globs(options.input_file, "input_file", enters_folders=True)
    outputs = [options.output_file]
    check_output_file(options.output_file, paths)
    if options.held_out_file:
        check_output_file(options.held_out_file, paths + outputs, "held_out_file")
        outputs.append(options.held_out_file)

    counts: collections.Counter[str] = collections.Counter()
    written = [collections.Counter[str]() for _ in outputs]
    with contextlib.ExitStack() as renames, contextlib.ExitStack() as opened:
        temporaries = [renames.enter_context(replacing(path)) for path in outputs]
        files = [opened.enter_context(filesystem.opened(path, "wb")) for path in temporaries]
        for number, sentences in enumerate(_distinct_documents(paths, options, counts)):
            side = int(len(files) > 1 and _is_held_out(number, options.held_out_fraction))
            files[side].write("\n".join([*sentences, "\n"]).encode(errors="ignore"))
            written[side].update(documents=1, sentences=len(sentences))
        if not written[0]:
            raise InputError(f"{options.input_file} holds no text.")
        if not written[-1]:
            raise InputError(
                f"{options.input_file} is one document, so none can be held out. "
                "See --document_per."
            )
    log.info(
        f"Read {counts['read']:,} documents, and dropped {counts['empty']:,} empty ones and "
        f"{counts['duplicate']:,} duplicates."
    )
    for path, each in zip(outputs, written, strict=True):
        log.info(f"Wrote {path}: {each['documents']:,} documents, {each['sentences']:,} sentences.")


def _is_held_out(number: int, fraction: float) -> bool:
    """Picks documents evenly, from the second on, so that a small corpus has one too."""
    return number > 0 and math.floor((number - 1) * fraction) > math.floor((number - 2) * fraction)


def _distinct_documents(
    paths: list[str], options: CorpusOptions, counts: collections.Counter[str]
) -> Iterator[list[str]]:
    seen: set[bytes] = set()
    for document in _documents(paths, options):
        # Splitting at any space also removes the characters that some readers end a line at.
        paragraphs = list(filter(None, (" ".join(paragraph.split()) for paragraph in document)))
        content = " ".join(paragraphs).encode(errors="ignore")
        digest = hashlib.blake2b(content, digest_size=8).digest()
        counts["read"] += 1
        if not content or digest in seen:
            counts["duplicate" if content else "empty"] += 1
            continue
        seen.add(digest)
        yield [sentence for text in paragraphs for sentence in _sentences(text, options.language)]


def _sentences(paragraph: str, language: str) -> Iterator[str]:
    text = paragraph.encode(errors="ignore").decode()  # JSON can hold half a surrogate pair.
    return filter(None, map(str.strip, sentencex.segment(language, text)))


def _documents(paths: list[str], options: CorpusOptions) -> Iterator[Document]:
    readings: collections.Counter[str] = collections.Counter()
    with Progress("Reading", len(paths), "files") as progress:
        for path in progress.counting(paths):
            per = options.document_per
            is_small = filesystem.size(path) <= _MAX_SINGLE_DOCUMENT_SIZE
            if per == "auto" and len(paths) > 1 and is_small:
                per = "file"
            try:
                reading, documents = read_documents(
                    options.text_file(path), per, options.text_column, options.skip_bad_rows
                )
            except InputError as error:
                if not options.skip_bad_rows:
                    way_out = "\nTo pass over such files, add --skip_bad_rows."
                    raise InputError(f"{error}{way_out if len(paths) > 1 else ''}") from error
                log.warning("skipped a file: %s", str(error).split("\n")[0])
                continue
            readings[reading] += 1
            yield from documents
    for reading, count in readings.items():
        log.info("%s read as %s.", paths[0] if len(paths) == 1 else f"{count:,} file(s)", reading)
