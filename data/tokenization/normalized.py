"""Tokenizing texts that look the same into the same ids, which the models' own rules do not."""

from data.tokenization.tokenizer import Token, Tokenizer, as_text
from data.tokenization.words import Span, is_combining, normalize


class NormalizingTokenizer(Tokenizer):
    """Another tokenizer, given each text in NFC and without invisible marks."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.vocabulary, self.vocab = tokenizer.vocabulary, tokenizer.vocab
        self.do_lower_case = tokenizer.do_lower_case

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(normalize(as_text(text)))

    def encode_with_offsets(self, text: str) -> list[Token]:
        """Returns tokens whose offsets count the characters of the text as it was given."""
        if normalize(as_text(text)) == text:
            return self._tokenizer.encode_with_offsets(text)
        normalized, sources = normalize_with_sources(text)
        starts = [start for start, _ in sources] + [len(text)]
        return [
            Token(token_id, starts[start], sources[end - 1][1] if start < end else starts[start])
            for token_id, start, end in self._tokenizer.encode_with_offsets(normalized)
        ]


def normalize_with_sources(text: str) -> tuple[str, list[Span]]:
    """Returns the normalized text and, for each character, the letter and accents it came from."""
    clusters: list[Span] = []
    for index, char in enumerate(text):
        if clusters and is_combining(char):
            clusters[-1] = (clusters[-1][0], index + 1)
        elif normalize(char):
            clusters.append((index, index + 1))
    forms = [normalize(text[start:end]) for start, end in clusters]
    sources = [cluster for cluster, form in zip(clusters, forms, strict=True) for _ in form]
    return "".join(forms), sources
