"""A whole task in one module, as docs/architecture.md describes: is a text praise?

Each line of its files is "+" or "-", a space, and a text.
"""

import dataclasses
import os

import numpy as np

from core.arguments import as_texts
from core.files import fingerprint_of_file, write_lines
from core.options import Command, option
from data.batches.examples import TextEncoder
from inference.evaluation import Split
from inference.predictor import Predictor
from model_io.task_spec import TaskSpec
from tasks.common.fine_tuning import FineTuningTask
from tasks.common.options import SplitFileOptions
from tasks.common.task_data import TaskData, TrainingSet
from training.job import run_job

HEAD = TaskSpec(
    name="praise",
    scope="cls/praise/",
    network="modeling.fine_tuning:BertForSequenceClassification",
    predictor="tests.tasks.toy_task:PraiseFinder",
)


class PraiseOptions(SplitFileOptions):
    """Fine-tunes BERT to notice praise."""

    praise_mark: str = option("+", "What the lines of praise start with.")


class PraiseSplit(Split):
    def results(self, outputs, metadata):
        pairs = zip(outputs, self.examples, strict=True)
        return [(logits.argmax(), example.targets[0]) for logits, example in pairs]

    def score(self, results):
        return {"accuracy": float(np.mean([found == truth for found, truth in results]))}

    def write(self, results, folder):
        path = os.path.join(folder, self.pattern.format("marks.txt"))
        write_lines(path, ("-+"[found] for found, _ in results))


class PraiseTask(FineTuningTask):
    head = HEAD

    def read(self, tokenizer, metadata):
        options, encode = self.options, TextEncoder(tokenizer, self.options.max_seq_length)

        def examples_in(path):
            examples = []
            for line in options.text_file(path).lines():
                mark, _, text = line.partition(" ")
                [example] = encode([text])
                example.targets = (int(mark == options.praise_mark),)
                examples.append(example)
            return examples

        train, dev, test = None, [], []
        if options.do_train:
            examples = examples_in(options.train_file)
            train = TrainingSet(examples, fingerprint_of_file(options.train_file), len(examples))
        if options.needs_dev:
            dev.append(PraiseSplit("dev", examples_in(options.eval_file), "eval_{}"))
        if options.do_predict:
            test.append(PraiseSplit("test", examples_in(options.predict_file), "test_{}"))
        return TaskData(
            name="praise",
            num_outputs=2,
            labels=None,
            main_metric="eval_accuracy",
            input_settings={"max_seq_length": options.max_seq_length},
            train=train,
            dev=dev,
            test=test,
        )


def run(options):
    return run_job(PraiseTask(options))


@dataclasses.dataclass(frozen=True)
class Judgement:
    is_praise: bool
    margin: float


class PraiseFinder(Predictor):
    def predict(self, texts):
        encode = TextEncoder(self.tokenizer, self.max_seq_length)
        outputs = self._run([encode(each)[0] for each in as_texts(texts)])
        return [Judgement(bool(yes > no), float(yes - no)) for [[no, yes]] in outputs]


COMMANDS = [Command("run_praise", PraiseOptions, "tests.tasks.toy_task:run")]
