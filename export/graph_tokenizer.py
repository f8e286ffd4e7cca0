"""The tokenizer and the sequence layout as TensorFlow operations, for exports that take text.

tensorflow-text's own BertTokenizer normalises differently from the original, so only its WordPiece
stage is used.
"""

import tensorflow as tf
import tensorflow_text as tf_text

from core.errors import InputError
from data.batches.examples import head_length
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import CLS, SEP, UNK
from data.tokenization.words import CJK_RANGES, INVISIBLE
from modeling.types import Tensor

_CJK = "".join(rf"\x{{{low:X}}}-\x{{{high:X}}}" for low, high in CJK_RANGES)
_MAX_BYTES_IN_A_CHARACTER = 4


def normalized(texts: Tensor) -> Tensor:
    """Returns the texts in NFC and without invisible marks, as `words.normalize` does."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="ignore")
    return tf_text.normalize_utf8(tf.strings.regex_replace(texts, INVISIBLE.pattern, ""), "NFC")


class GraphTokenizer(tf.Module):
    def __init__(self, tokenizer: Tokenizer, max_seq_length: int, keeps_tail: bool) -> None:
        super().__init__()
        self._lower = tokenizer.do_lower_case
        rules = tokenizer.vocabulary.rules
        self._strips_accents = rules.strips_accents(self._lower)
        self._splits_chinese = rules.tokenize_chinese_chars
        if rules.added_tokens:
            raise InputError(
                "the model has added tokens, which the tokenizer in a SavedModel cannot find. "
                "Pass --format=saved_model, and tokenize with bertkit.load_tokenizer."
            )
        self._max_seq_length = max_seq_length
        self._longest_word = rules.longest_word
        self._keeps_tail = keeps_tail
        self._cls, self._sep, self._unknown = tokenizer.convert_tokens_to_ids([CLS, SEP, UNK])
        # The operation refuses blank and repeated entries, so it gets its own numbering.
        entries = {
            token: index
            for token, index in tokenizer.vocab.items()
            if token.split() == [token] and token != "##"
        }
        self._ids = tf.constant(list(entries.values()), tf.int32)
        self._word_piece = tf_text.FastWordpieceTokenizer(
            list(entries),
            max_bytes_per_word=rules.longest_word * _MAX_BYTES_IN_A_CHARACTER,
            token_out_type=tf.int32,
            unknown_token=UNK,
            no_pretokenization=True,
        )

    def encode(self, texts: Tensor) -> Tensor:
        """Returns ragged ids [texts, tokens], without [CLS] or [SEP]."""
        replace = tf.strings.regex_replace
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="ignore")
        texts = replace(texts, r"[\t\n\r\p{Z}]", " ")
        texts = replace(texts, r"[\p{Cc}\p{Cf}\x{FFFD}]", "")
        if self._splits_chinese:
            texts = replace(texts, f"[{_CJK}]", r" \0 ")
        if self._lower:
            texts = tf.strings.lower(texts, "utf-8")
        if self._strips_accents:
            texts = replace(tf_text.normalize_utf8(texts, "NFD"), r"\p{Mn}", "")
        words = tf.strings.split(replace(texts, r"[\p{P}[:punct:]]", r" \0 "))
        # The operation's limit counts bytes, and the original's counts characters.
        is_long = tf.strings.length(words.flat_values, "UTF8_CHAR") > self._longest_word
        tokens = self._word_piece.tokenize(tf.where(is_long, UNK, words.flat_values))
        return tf.gather(self._ids, words.with_values(tokens).merge_dims(1, 2))

    def inputs(self, texts: Tensor, text_pairs: Tensor | None = None) -> dict[str, Tensor]:
        """Returns padded ids, mask and segment ids, truncated as in training."""
        first = self.encode(texts)
        second = first[:, :0] if text_pairs is None else self.encode(text_pairs)
        a, b = first.row_lengths(), second.row_lengths()
        is_pair = tf.sign(b)
        room = self._max_seq_length - 2 - is_pair
        a = tf.minimum(a, tf.maximum(room - b, (room + 1) // 2))
        b = tf.minimum(b, room - a)

        def repeated(token: int, counts: Tensor) -> Tensor:
            return tf.RaggedTensor.from_row_lengths(tf.fill([tf.reduce_sum(counts)], token), counts)

        once = tf.ones_like(a)
        parts = [repeated(self._cls, once), self._truncate(first, a), repeated(self._sep, once)]
        ids = tf.concat([*parts, self._truncate(second, b), repeated(self._sep, is_pair)], axis=1)
        mask = tf.sequence_mask(ids.row_lengths(), dtype=tf.int32)
        in_first = tf.sequence_mask(a + 2, tf.shape(mask, tf.int64)[1], tf.int32)
        return {"input_ids": ids.to_tensor(), "input_mask": mask, "segment_ids": mask - in_first}

    def _truncate(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        heads = head_length(lengths) if self._keeps_tail else lengths
        places = tf.ragged.range(lengths)
        rows = places.value_rowids()
        skipped = tf.gather(tokens.row_lengths() - lengths, rows)
        shifts = tf.where(places.values < tf.gather(heads, rows), tf.zeros_like(skipped), skipped)
        starts = tf.gather(tokens.row_starts(), rows)
        return places.with_values(tf.gather(tokens.values, starts + places.values + shifts))
