"""Made-up logits and made-up models, to test all that surrounds a network without training one.

A rule gives the logits for one read, from its example's word pieces and its place among them.
"""

import dataclasses
import types

import numpy as np

from core.flags import from_keywords
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import Vocabulary
from inference.evaluation import Evaluation
from model_io.metadata import ModelMetadata
from model_io.model_spec import Overrides
from model_io.stored_model import StoredModel
from model_io.trained_model import TrainedModel
from reporting.page import write_analysis
from reporting.run_record import RunRecord
from tasks.loading import predictor_for
from tests.support import CONFIG, TOKENS


class FakeBackend:
    def __init__(self, rule):
        self._rule = rule

    def outputs(self, examples, *_):
        return [self._logits(example) for example in examples]

    def vectors(self, examples):
        """Each token's vector holds its id throughout."""
        for example in examples:
            yield np.repeat(example.token_ids[:, None], CONFIG["hidden_size"], axis=1)

    def sentence_vectors(self, examples):
        pairs = zip(self.vectors(examples), examples, strict=True)
        return np.array(
            [tokens[each.output_positions].mean(axis=0) for tokens, each in pairs], np.float32
        )

    def _logits(self, example):
        pieces = [TOKENS[index] for index in example.token_ids]
        return np.array([self._rule(pieces, read) for read in example.output_positions], np.float32)


def stored_model(head, metadata=None, num_outputs=None, **settings):
    """A model that has shapes and no weights."""
    metadata = metadata or ModelMetadata()
    shapes = {f"{head.scope}output_bias": (num_outputs or len(metadata.labels or [0]),)}
    weights = types.SimpleNamespace(shapes=shapes)
    vocabulary = Vocabulary(TOKENS)
    return StoredModel("made-up", "", weights, metadata, CONFIG | settings, vocabulary, Overrides())


def predictor(head, rule, max_seq_length=None, **metadata):
    model = TrainedModel.of(stored_model(head, ModelMetadata(**metadata)), head, max_seq_length)
    return predictor_for(model, FakeBackend(rule))


@dataclasses.dataclass
class FakeRun:
    """A task's own part of a run: reading its files, and reporting on a rule's logits."""

    options_type: type
    # A task's class, or a function like its `read` that takes the options first.
    reader: object
    folder: object

    def read(self, metadata=None, **flags):
        """With a `card`, as for a trained model; else as for training."""
        mode = {"do_train": metadata is None, "output_dir": self.folder}
        options = from_keywords(self.options_type, mode | flags)
        metadata = metadata or ModelMetadata()
        options = options.inheriting(metadata.input_settings)
        if isinstance(self.reader, type):
            return self.reader(options).read(Tokenizer(Vocabulary(TOKENS)), metadata)
        return self.reader(options, Tokenizer(Vocabulary(TOKENS)), metadata)

    def report(self, task, rule, metadata=None):
        """The scores. The files are written into the folder."""
        keys = {key for row in task.train.sources for key in row.keys} if task.train else set()
        evaluation = Evaluation(task.dev, task.test, training_keys=keys)
        self.folder.mkdir(exist_ok=True)
        metadata = metadata or ModelMetadata()
        results = evaluation.results(FakeBackend(rule).outputs, metadata)
        return evaluation.report(results, metadata, 0, str(self.folder))

    def review(self, task, rule):
        """What the report says of the dev set. The spreadsheet is written into the folder."""
        [split] = task.dev
        self.folder.mkdir(exist_ok=True)
        results = split.results(iter(FakeBackend(rule).outputs(split.examples)), ModelMetadata())
        write_analysis(str(self.folder), split.analyze(results), [])
        return RunRecord.read(str(self.folder)).review

    def written(self, name):
        return (self.folder / name).read_text(encoding="utf-8-sig")


def card_of(task):
    """What a model that was trained on the task stores."""
    return ModelMetadata(
        True, None, task.name, task.labels, task.input_settings, task.head_settings
    )


def write_random_encoder(folder, **settings):
    """The folder of an encoder that was never trained."""
    from model_io import checkpoints
    from model_io.model_spec import ModelSpec
    from modeling.bert_model import BertModel
    from modeling.config import BertConfig

    config = BertConfig.from_dict(CONFIG | settings)
    rng = np.random.default_rng(0)
    weights = {
        name: rng.normal(name.endswith("gamma"), 0.1, weight.shape).astype(np.float32)
        for name, weight in BertModel(config).named_weights().items()
    }
    folder.mkdir(exist_ok=True)
    checkpoints.save(str(folder / "bert_model.ckpt"), weights)
    ModelSpec(config, Vocabulary(TOKENS), True).write(str(folder))
    return folder
