"""The masked LM task: which tokens to predict, and what replaces them (section 3.1, task 1)."""

import random
from collections.abc import Sequence

from data.tokenization.vocabulary import CLS, MASK, SEP, Vocabulary

# Of the tokens to predict: the percent replaced by [MASK], kept, and replaced by a random one.
PAPERS_SHARES = (80, 10, 10)


def masking_budget(num_tokens: int, rate: float, limit: int) -> int:
    """Returns how many of a sequence's tokens to predict. Even the shortest gets one."""
    return min(limit, max(1, round(num_tokens * rate)))


class Masker:
    """Chooses tokens at random: 80% become [MASK], 10% a random token, and 10% stay (section 3.1).

    It draws from `rng` in the original's order, so that a seed gives the original's masks.
    """

    def __init__(
        self, vocabulary: Vocabulary, whole_words: bool, shares: Sequence[float] = PAPERS_SHARES
    ) -> None:
        masked, kept, replaced = shares
        self.masked_share = masked / 100
        self.kept_share_of_the_rest = kept / (kept + replaced) if kept else 0.0
        vocabulary.require(CLS, SEP, MASK)
        ids = vocabulary.ids
        self.mask = ids[MASK]
        self.special = {ids[CLS], ids[SEP]}
        self.replacements = [index for index in ids.values() if index < len(vocabulary)]
        self.continuations = set(vocabulary.continuations()) if whole_words else set()

    def num_joined(self, token_ids: Sequence[int]) -> int:
        """Counts the tokens that are masked together with the one before."""
        return sum(map(self.continuations.__contains__, token_ids)) if self.continuations else 0

    def __call__(
        self, token_ids: Sequence[int], budget: int, rng: random.Random
    ) -> tuple[list[int], list[int]]:
        """Returns the masked ids, and the positions to predict in rising order."""
        groups: list[list[int]] = []
        for position, token in enumerate(token_ids):
            if token in self.continuations and groups:
                groups[-1].append(position)
            elif token not in self.special:
                groups.append([position])
        rng.shuffle(groups)

        masked = list(token_ids)
        chosen: list[int] = []
        for group in groups:
            if len(chosen) == budget:
                break
            if len(chosen) + len(group) > budget:
                continue
            chosen += group
            for position in group:
                if rng.random() < self.masked_share:
                    masked[position] = self.mask
                elif rng.random() >= self.kept_share_of_the_rest:
                    masked[position] = rng.choice(self.replacements)
        return masked, sorted(chosen)
