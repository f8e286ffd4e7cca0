"""run_classifier.py: a task of GLUE by its name, or else the user's own table."""

from core import filesystem
from core.errors import InputError
from data.batches.examples import Example
from data.tokenization.tokenizer import Tokenizer
from inference.error_analysis import ErrorAnalysis
from inference.evaluation import Scores
from inference.packed_inference import Inference
from model_io.mean_layer import with_mean_layer
from model_io.metadata import ModelMetadata
from model_io.stored_model import StoredModel
from model_io.trained_model import TrainedModel
from tasks.classification import HEAD, glue, linear_probe, own_data
from tasks.classification.distillation import add_teachers_targets
from tasks.classification.glue_files import glue_task
from tasks.classification.labels import SINGLE_LABEL, stored_label_set
from tasks.classification.options import ClassifierOptions
from tasks.common.distillation import StudentTask
from tasks.common.task_data import TaskData
from training.job import run_job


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

    def choose_models(self) -> list[StoredModel]:
        models = super().choose_models()
        if self.options.pooling == "mean" and self.options.do_train:
            return list(map(with_mean_layer, models))
        return models

    def read(self, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
        reader = glue if self.options.task_name else own_data
        metadata = self.teacher.metadata if self.teacher else metadata
        data = reader.read_task(self.options, tokenizer, metadata)
        if self.options.fit_head and self.options.do_train:
            linear_probe.check_labels(data.labels)
        return data

    def add_soft_targets(self, teacher: TrainedModel, tokenizer: Tokenizer) -> list[Example]:
        return add_teachers_targets(teacher, self.data, self.options, tokenizer)

    def student_network(self, teacher: TrainedModel) -> str | None:
        is_single = stored_label_set(teacher.metadata).problem_type == SINGLE_LABEL
        return "modeling.distillation:ClassifierStudent" if is_single else None

    def before_training(self, inference: Inference) -> ErrorAnalysis | None:
        if not self.options.fit_head:
            return None
        return linear_probe.start_head(self.data, inference, self.evaluation.dev_batch_tokens)
