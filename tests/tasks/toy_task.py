"""A whole task in one module, as docs/architecture.md describes: is a text praise?

Each line of its files is "+" or "-", a space, and a text.
"""

import dataclasses
import functools
import os

import numpy as np

from core.files import fingerprint_of_items, write_lines
from core.options import Command, option
from data.batches.examples import TextEncoder
from inference.arguments import as_texts
from inference.evaluation import Split
from inference.predictor import Predictor
from model_io.task_spec import Task, TaskSpec
from tasks.common.fine_tuning import fine_tune
from tasks.common.options import SplitFileOptions
from tasks.common.task_data import TaskData, TrainingSet


class PraiseOptions(SplitFileOptions):
    """Fine-tunes BERT to notice praise."""

    praise_mark: str = option("+", "What the lines of praise start with.")


def read_task(options, tokenizer, _card):
    encode = TextEncoder(tokenizer, options.max_seq_length)

    def read(path):
        lines = list(options.text_file(path).lines())
        examples = []
        for line in lines:
            mark, _, text = line.partition(" ")
            [example] = encode([text])
            example.targets = (int(mark == options.praise_mark),)
            examples.append(example)
        return lines, examples

    train, dev, test = None, [], []
    if options.do_train:
        lines, examples = read(options.train_file)
        train = TrainingSet(examples, fingerprint_of_items(lines), len(examples))
    if options.needs_dev:
        _, examples = read(options.eval_file)
        dev.append(Split(options.eval_file, examples, functools.partial(score, examples)))
    if options.do_predict:
        _, examples = read(options.predict_file)
        test.append(Split(options.predict_file, examples, write=write_marks))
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


def score(examples, outputs):
    guesses = [logits.argmax() for logits in outputs]
    targets = [example.targets[0] for example in examples]
    return {"eval_accuracy": float(np.mean(np.equal(guesses, targets)))}


def write_marks(outputs, folder):
    write_lines(os.path.join(folder, "marks.txt"), ("-+"[logits.argmax()] for logits in outputs))


def run(options):
    return fine_tune(options, HEAD, read_task)


@dataclasses.dataclass(frozen=True)
class ExampleResult:
    is_praise: bool
    margin: float


class PraiseFinder(Predictor):
    def predict(self, texts):
        encode = TextEncoder(self.tokenizer, self.max_seq_length)
        outputs = self._run([encode(each)[0] for each in as_texts(texts)])
        return [ExampleResult(bool(yes > no), float(yes - no)) for [[no, yes]] in outputs]


HEAD = TaskSpec(
    name="praise",
    scope="cls/praise/",
    network="modeling.fine_tuning:BertForSequenceClassification",
    predictor="tests.tasks.toy_task:PraiseFinder",
)
TASK = Task((Command("run_praise", PraiseOptions, "tests.tasks.toy_task:run"),), HEAD)
