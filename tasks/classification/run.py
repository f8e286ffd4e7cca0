"""run_classifier.py: a task of GLUE by its name, or else the user's own table."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from core import filesystem
from core.errors import InputError, listing, log
from data.batches.examples import Example, TextEncoder
from data.batches.order import ShuffledDocuments
from data.tables.text_columns import ColumnNames
from data.tokenization.normalized import NormalizingTokenizer
from data.tokenization.tokenizer import Tokenizer
from inference.backend import backend_for
from inference.error_analysis import ErrorAnalysis
from inference.evaluation import Scores
from inference.packed_inference import Inference
from model_io.mean_layer import with_mean_layer
from model_io.metadata import ModelMetadata
from model_io.model_spec import ModelSpec
from model_io.stored_model import StoredModel
from model_io.trained_model import TrainedModel
from modeling.documents import DocumentClassifier, DocumentStudent
from tasks.classification import HEAD, glue, linear_probe, own_data
from tasks.classification.excerpts import short_versions
from tasks.classification.glue_files import glue_task
from tasks.classification.labels import SINGLE_LABEL, stored_label_set
from tasks.classification.metrics import values_of
from tasks.classification.options import ClassifierOptions
from tasks.classification.outputs import RowSplit
from tasks.classification.predictor import TextClassifier
from tasks.common.distillation import StudentTask, read_texts, set_soft_targets, unlabelled_files
from tasks.common.held_out import read_training_keys
from tasks.common.start_models import output_order
from tasks.common.task_data import TaskData
from training.job import run_job
from training.plan import Plan


def run(options: ClassifierOptions) -> Scores:
    if options.task_name:
        task = glue_task(options.task_name)
        if task.train is None and (options.do_train or options.do_eval):
            raise InputError(
                f"{task.name} is a test set alone. Use --do_predict with an MNLI model."
            )
        if not filesystem.isdir(options.data_dir or ""):
            raise InputError(f"--data_dir: {options.data_dir} is not a folder.")
    return run_job(ClassificationTask(options))


class ClassificationTask(StudentTask[ClassifierOptions]):
    head = HEAD
    recipe_flags = ("calibrate", "fit_head")

    def prepare(self) -> None:
        super().prepare()
        if self.options.given & {"out_of_scope_label", "min_confidence"}:
            return
        # A threshold holds for one model's probabilities, and no other.
        sources = [*self.models, self.teacher.stored] if self.teacher else self.models
        for model in sources if self.options.do_train or len(sources) > 1 else ():
            if model.metadata.min_confidence and not self.options.task_name:
                raise InputError(
                    f"{model.name} abstains, by a threshold that holds for it alone. Choose a new "
                    "one with --out_of_scope_label, or set --min_confidence; 0 is for none."
                )

    def choose_models(self) -> list[StoredModel]:
        models = super().choose_models()
        if self.options.pooling == "mean" and self.options.do_train:
            return list(map(with_mean_layer, models))
        return models

    def read(self, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
        metadata = self.teacher.metadata if self.teacher else metadata
        if self.options.task_name:
            data = glue.read_task(self.options, tokenizer, metadata)
        else:
            data = own_data.read_task(
                self.options, tokenizer, metadata, self._seen_keys(), self.scores_unknown_labels
            )
        if self.options.fit_head and self.options.do_train:
            linear_probe.check_labels(data.labels)
        return data

    def _seen_keys(self) -> set[int]:
        """Returns the models' training keys. By its own, a run finds its dev rows again."""
        folders = [model.folder for model in self.models]
        if self.options.do_train:
            folders.append(self.options.output_dir)
        return set().union(*map(read_training_keys, folders))

    @property
    def _learns_documents(self) -> bool:
        return bool(self.data.train and any(each.is_document for each in self.data.train.examples))

    def data_to_train_on(self, spec: ModelSpec) -> TaskData:
        data = super().data_to_train_on(spec)
        assert data.train is not None
        added = short_versions(data)
        examples, size = [*data.train.examples, *added], data.train.epoch_size + len(added)
        train = dataclasses.replace(data.train, examples=examples, epoch_size=size)
        return dataclasses.replace(data, train=train)

    def make_plan(self, spec: ModelSpec, start: StoredModel | None) -> Plan:
        plan = super().make_plan(spec, start)
        if not (self.data.train and self._learns_documents):
            return plan
        stream = ShuffledDocuments(self.data.train.examples, self.options.random_seed)
        return dataclasses.replace(plan, stream=stream)

    def network(self) -> Callable[..., Any]:
        if not self._learns_documents:
            return super().network()
        options = self.options
        if self.teacher and self.student_network(self.teacher):
            return functools.partial(
                DocumentStudent,
                batch_size=options.train_batch_size,
                temperature=options.temperature,
            )
        return functools.partial(DocumentClassifier, batch_size=options.train_batch_size)

    def add_soft_targets(self, teacher: TrainedModel, tokenizer: Tokenizer) -> list[Example]:
        task, options = self.data, self.options
        assert task.train is not None
        order = output_order(teacher.stored, teacher.head, task)
        if task.labels and set(teacher.metadata.labels or ()) != set(task.labels):
            log.info("The teacher's outputs are read as %s.", listing(task.labels))
        num_texts = len(task.train.sources[0].texts)
        if teacher.reads_pairs and num_texts < 2:
            raise InputError("the teacher reads pairs of texts. Pass --text_pair_column.")
        columns = ColumnNames(**task.input_settings.get("columns", {}))
        files = (
            read_texts(path, options, columns, num_texts) for path in unlabelled_files(options)
        )
        known = dict.fromkeys(tuple(source.texts) for source in task.train.sources)
        new = [texts for file in files for texts in file if texts not in known]

        inputs = list(known | dict.fromkeys(new))
        log.info(f"The teacher reads {len(inputs):,} texts.")
        classifier = TextClassifier(teacher, backend_for(teacher, "auto"))
        logits = classifier.read(inputs, "The teacher")[0][:, order]
        by_texts = dict(zip(inputs, logits, strict=True))

        encode = TextEncoder(
            NormalizingTokenizer(tokenizer), options.max_seq_length, options.long_text
        )
        added = [(texts, encode(texts)) for texts in new]
        encode.summarize("The unlabelled texts")
        problem_type = stored_label_set(teacher.metadata).problem_type
        for source, example in zip(task.train.sources, task.train.examples, strict=True):
            share = 1.0 if example.weights is None else example.weights[0]
            _set_targets(example, by_texts[tuple(source.texts)], problem_type, share)
        for texts, windows in added:
            for example in windows:
                _set_targets(example, by_texts[texts], problem_type, 1 / len(windows))
        return [example for _, windows in added for example in windows]

    def student_network(self, teacher: TrainedModel) -> str | None:
        is_single = stored_label_set(teacher.metadata).problem_type == SINGLE_LABEL
        return "modeling.distillation:ClassifierStudent" if is_single else None

    def before_training(self, inference: Inference) -> ErrorAnalysis | None:
        if not self.options.fit_head:
            return None
        batch_tokens = self.evaluation.dev_batch_tokens
        analysis = linear_probe.start_head(self.data, inference, batch_tokens, self.kept_outputs)
        if not (analysis and self.kept_outputs):
            return analysis
        return analysis._replace(method=f"{analysis.method}, though the start model may know them")

    def after_training(self, inference: Inference, metadata: ModelMetadata) -> ModelMetadata:
        metadata = super().after_training(inference, metadata)
        if not (self.options.out_of_scope_label and self.data.dev):
            return metadata
        [dev] = self.data.dev
        assert isinstance(dev, RowSplit)
        metadata = dev.fit_abstention(list(self.evaluation.outputs(inference)[dev]), metadata)
        log.info("Below a confidence of %g, the model gives no label.", metadata.min_confidence)
        return metadata


def _set_targets(example: Example, logits: np.ndarray, problem_type: str, share: float) -> None:
    """Sets soft targets. A value, or a label's own probability, is averaged with the truth."""
    if problem_type == SINGLE_LABEL:
        set_soft_targets(example, logits[None], share)
        return
    values = values_of(problem_type, logits)
    example.targets = (values + np.asarray(example.targets)) / 2 if len(example.targets) else values
    example.weights = np.full(len(values), share, np.float32)
