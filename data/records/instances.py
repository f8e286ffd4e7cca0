"""From a block of text to its shuffled pre-training records."""

import collections
import dataclasses
import random
from collections.abc import Iterator, Sequence

from data.batches.examples import build_inputs, num_special_tokens
from data.corpus import Block
from data.records.masking import Masker, masking_budget
from data.records.record_format import RecordFormat
from data.records.segments import Document, Segments, sentence_pairs, single_segments
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import UNK


@dataclasses.dataclass(frozen=True)
class InstanceMaker:
    tokenizer: Tokenizer
    masker: Masker
    format: RecordFormat
    masked_lm_prob: float
    short_seq_prob: float
    dupe_factor: int
    seed: int

    def __call__(self, number: int, block: Block) -> tuple[list[bytes], collections.Counter[str]]:
        """Returns the block's records, and counts of what went into them."""
        # The first block takes the seed as it is, which gives the original's records.
        rng = random.Random(f"{self.seed}/{number}" if number else self.seed)
        # Byte-level pieces hold the space between two sentences.
        encoded = ([self.tokenizer.encode(f" {line}") for line in lines] for lines in block)
        documents = [list(filter(None, document)) for document in encoded if any(document)]
        rng.shuffle(documents)
        sentences = [sentence for document in documents for sentence in document]
        counts = collections.Counter(
            documents=len(documents),
            sentences=len(sentences),
            tokens=sum(map(len, sentences)),
            joined=sum(map(self.masker.num_joined, sentences)),
            unknown=sum(sentence.count(self.tokenizer.vocab[UNK]) for sentence in sentences),
        )
        records = []
        for _ in range(self.dupe_factor):
            for index in range(len(documents)):
                for segments in self._segments(documents, index, rng):
                    records.append(self._record(segments, rng))
                    counts["random_next"] += bool(segments.is_random_next)
        rng.shuffle(records)
        counts["records"] = len(records)
        return records, counts

    def _segments(
        self, documents: Sequence[Document], index: int, rng: random.Random
    ) -> Iterator[Segments]:
        length = self.format.max_seq_length
        if self.format.has_pairs:
            room = length - num_special_tokens(self.tokenizer, is_pair=True)
            return sentence_pairs(documents, index, room, self.short_seq_prob, rng)
        return single_segments(documents[index], length, self.short_seq_prob, rng)

    def _record(self, segments: Segments, rng: random.Random) -> bytes:
        laid_out, segment_ids = build_inputs(self.tokenizer, segments.first, segments.second)
        token_ids, first_length = laid_out.tolist(), len(laid_out) - int(segment_ids.sum())
        limit = self.format.max_predictions_per_seq
        budget = masking_budget(len(token_ids), self.masked_lm_prob, limit)
        masked, positions = self.masker(token_ids, budget, rng)
        labels = [token_ids[position] for position in positions]
        return self.format.serialize(
            masked, first_length, positions, labels, segments.is_random_next
        )
