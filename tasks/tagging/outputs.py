"""From the logits for a file's words to its scores, its report and its predictions."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from core.errors import log
from core.files import write_lines
from core.json_text import json_line
from data.batches.examples import Example
from inference.backend import Outputs
from inference.error_analysis import ErrorAnalysis
from inference.evaluation import Scores, Split
from tasks.common.calibration import Rescaling, fit_temperature
from tasks.common.class_counts import Tally, table, total
from tasks.common.logits import mean_cross_entropy, probabilities
from tasks.tagging.chunks import retag, scheme_of
from tasks.tagging.entities import find_entities
from tasks.tagging.error_analysis import error_analysis
from tasks.tagging.metrics import tally_by_type
from tasks.tagging.raw_words import find_words
from tasks.tagging.sentences import TaggedFile, Tags
from tasks.tagging.tag_set import TagSet, tags_of


@dataclasses.dataclass(frozen=True)
class TagOutputs:
    """What becomes of the outputs for one file. `part` starts the names of scores and files."""

    file: TaggedFile
    tag_set: TagSet
    part: str
    has_answers: bool
    # Each training word's commonest tag, for the report's baseline.
    word_list: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def split(self, examples: list[Example]) -> Split:
        score = self._score if self.has_answers else None
        return Split(self.file.path, examples, score, self._write, analysis=self._findings)

    def calibrate(self, examples: list[Example], run: Callable[..., Outputs]) -> Rescaling:
        ids = {label: index for index, label in enumerate(self.tag_set.labels)}
        classes = np.array([ids.get(t, -1) for tags in self.tag_set.gold(self.file) for t in tags])
        return fit_temperature(np.concatenate(run(examples))[classes >= 0], classes[classes >= 0])

    def _findings(self, outputs: Outputs) -> ErrorAnalysis:
        sentences, guesses = self.file.sentences, self._guesses(outputs)
        if self.tag_set.scheme:
            guesses = list(map(self.tag_set.usual_labels, guesses))
        starts = np.cumsum([0, *(len(sentence.words) for sentence in sentences[:-1])])
        surest = probabilities(np.concatenate(outputs)).max(axis=1)
        confidences = np.multiply.reduceat(surest, starts).tolist()
        sides = self.tag_set.scored_tags(self.file), guesses
        return error_analysis(
            sentences, sides, confidences, bool(self.tag_set.scheme), self.word_list
        )

    def _guesses(self, outputs: Outputs) -> Tags:
        tags = (self.tag_set.labels[index] for index in np.concatenate(outputs).argmax(axis=1))
        return [list(itertools.islice(tags, len(s.words))) for s in self.file.sentences]

    def _score(self, outputs: Outputs) -> Scores:
        gold, guesses = self.tag_set.gold(self.file), self._guesses(outputs)
        by_word = total(tally_by_type(gold, guesses, entities=False).values())
        scores = {"accuracy": by_word.right / by_word.gold}
        if self.tag_set.scheme:
            scores |= total(self._tallies(guesses).values()).scores()
        ids = {label: index for index, label in enumerate(self.tag_set.labels)}
        if all(tag in ids for tags in gold for tag in tags):
            targets = [ids[tag] for tags in gold for tag in tags]
            scores["loss"] = mean_cross_entropy(list(np.concatenate(outputs)), targets)
        return {f"{self.part}_{name}": value for name, value in scores.items()}

    def _tallies(self, guesses: Tags) -> dict[str, Tally]:
        if not self.tag_set.scheme:
            return tally_by_type(tags_of(self.file), guesses, entities=False)
        guesses = list(map(self.tag_set.usual_labels, guesses))
        return tally_by_type(self.tag_set.usual_tags(self.file), guesses, entities=True)

    def _write(self, outputs: Outputs, folder: str) -> None:
        guesses = self._guesses(outputs)
        if self.has_answers:
            lines = table(self._tallies(guesses), "type" if self.tag_set.scheme else "tag")
            write_lines(os.path.join(folder, f"{self.part}_report.txt"), lines)
            log.info("%s:\n  %s", self.file.path, "\n  ".join(lines))
        files = {"txt": self._conll_lines(guesses)}
        if self.file.sentences[0].text is not None:
            files["jsonl"] = self._json_lines(outputs)
        for ending, content in files.items():
            path = os.path.join(folder, f"{self.part}_predictions.{ending}")
            write_lines(path, content)
            log.info("Wrote %s.", path)

    def _conll_lines(self, guesses: Tags) -> Iterator[str]:
        """Entities are spelled as in the file or, if that has none, as in the training file."""
        scheme, spelling = self.tag_set.scheme, self.tag_set.spelling
        if not scheme:
            return self.file.with_column(guesses)
        if self.has_answers:
            spelling = self.tag_set.spelling_of(self.file)
            usual = self.tag_set.usual_tags(self.file)
            # A small file may fit several schemes, as one in BMES does that has no M.
            if any(retag(tags, scheme) != tags for tags in usual):
                scheme = scheme_of(usual)
        retagged = (retag(self.tag_set.usual_labels(labels), scheme) for labels in guesses)
        spelled = [list(map(spelling.write, tags)) for tags in retagged]
        return self.file.with_column(spelled, spelling.outside)

    def _json_lines(self, outputs: Outputs) -> Iterator[str]:
        """Each raw text with its entities, as `bertkit predict` gives them."""
        ends = np.cumsum([len(sentence.words) for sentence in self.file.sentences])
        by_text = np.split(np.concatenate(outputs), ends[:-1])
        for sentence, logits in zip(self.file.sentences, by_text, strict=True):
            text = sentence.text or ""
            entities = find_entities(text, find_words(text), logits, self.tag_set)
            fields = {"line": sentence.line_numbers[0], "text": text}
            yield json_line(fields | {"entities": list(map(dataclasses.asdict, entities))})
