"""From the logits for a file's words to its scores, its report and its predictions."""

import dataclasses
import itertools
import os

import numpy as np

from core.errors import log
from core.files import write_lines
from data.batches.examples import Example
from runtime.backends import Outputs
from runtime.evaluation import Scores, Split
from tasks.common.logits import mean_cross_entropy
from tasks.common.tally import table, total
from tasks.tagging.chunks import retag, scheme_of
from tasks.tagging.conll import ConllFile
from tasks.tagging.metrics import tally_by_type
from tasks.tagging.tag_set import Tags, TagSet, tags_of


@dataclasses.dataclass(frozen=True)
class TagOutputs:
    """What becomes of the outputs for one file. `part` starts the names of scores and files."""

    file: ConllFile
    tag_set: TagSet
    part: str
    has_answers: bool

    def split(self, examples: list[Example]) -> Split:
        return Split(
            self.file.path, examples, self._score if self.has_answers else None, self._write
        )

    def _guesses(self, outputs: Outputs) -> Tags:
        tags = (self.tag_set.labels[index] for index in np.concatenate(outputs).argmax(axis=1))
        return [list(itertools.islice(tags, len(s.words))) for s in self.file.sentences]

    def _score(self, outputs: Outputs) -> Scores:
        gold, guesses = self.tag_set.gold(self.file), self._guesses(outputs)
        by_word = total(tally_by_type(gold, guesses, entities=False).values())
        scores = {"accuracy": by_word.right / by_word.gold}
        if self.tag_set.scheme:
            scores |= total(tally_by_type(gold, guesses, entities=True).values()).scores()
        ids = {label: index for index, label in enumerate(self.tag_set.labels)}
        if all(tag in ids for tags in gold for tag in tags):
            targets = [ids[tag] for tags in gold for tag in tags]
            scores["loss"] = mean_cross_entropy(list(np.concatenate(outputs)), targets)
        return {f"{self.part}_{name}": value for name, value in scores.items()}

    def _write(self, outputs: Outputs, folder: str) -> None:
        guesses = self._guesses(outputs)
        scheme = self.tag_set.scheme
        if self.has_answers:
            tallies = tally_by_type(self.tag_set.gold(self.file), guesses, entities=bool(scheme))
            lines = table(tallies, "type" if scheme else "tag")
            write_lines(os.path.join(folder, f"{self.part}_report.txt"), lines)
            log.info("%s:\n  %s", self.file.path, "\n  ".join(lines))
        if scheme:
            scheme = scheme_of(tags_of(self.file)) if self.has_answers else scheme
            guesses = [retag(tags, scheme) for tags in guesses]
        path = os.path.join(folder, f"{self.part}_predictions.txt")
        write_lines(path, self.file.with_column(guesses))
        log.info("Wrote %s.", path)
