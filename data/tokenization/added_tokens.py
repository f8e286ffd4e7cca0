"""Finding added tokens in a text, which the `tokenizers` library does before all else."""

import unicodedata
from collections.abc import Iterator

from data.tokenization.rules import NormalizerConfig
from data.tokenization.words import without_surrogates


class AddedTokenFinder:
    """Runs a tokenizer of theirs that knows the added tokens, and no other."""

    def __init__(self, rules: NormalizerConfig, do_lower_case: bool) -> None:
        import tokenizers

        self._search = search = tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, ""))
        search.normalizer = rules.library_normalizer(do_lower_case)
        search.add_tokens([token.for_library() for token in rules.added_tokens])
        self._strips = rules.strips_accents(do_lower_case)
        self._ids = {search.token_to_id(t.content): t.id for t in rules.added_tokens if t.content}

    def parts(self, text: str) -> Iterator[tuple[int | None, int, int]]:
        """Yields the id, start and end of each added token, and None for the text between them."""
        found, position = self._search.encode(without_surrogates(text)), 0
        for their_id, (start, end) in zip(found.ids, found.offsets, strict=True):
            if their_id in self._ids:
                while self._strips and end < len(text) and unicodedata.category(text[end]) == "Mn":
                    end += 1  # A dropped accent stays with its letter.
                yield None, position, start
                yield self._ids[their_id], start, end
                position = end
        yield None, position, len(text)
