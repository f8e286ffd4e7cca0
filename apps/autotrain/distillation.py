"""`bertkit distill`: a student's run, and then a table of it beside its teacher."""

import math
import os

from apps.autotrain.options import DistillOptions
from apps.autotrain.run import begin, train, usual_settings
from apps.dev_sets import compare_models, measure, overlap_note, read_task
from core.errors import InputError, log, silently
from core.invocation import Invocation
from core.shared_options import LoadOptions
from data.tables.text_columns import ColumnNames
from inference.backend import backend_for
from inference.evaluation import Scores
from model_io.exported import model_megabytes
from model_io.model_spec import Overrides
from model_io.stored_model import open_model
from model_io.trained_model import TrainedModel
from tasks import heads
from tasks.common.distillation import read_texts, unlabelled_files
from tasks.loading import load_model
from tasks.tagging.options import NerOptions
from tasks.tagging.run import read_unlabelled

_TABLE_FILE = "distillation.md"
_WAYS_OF_READING = ("long_text", "document_context")


def run(options: DistillOptions) -> Scores:
    teacher = load_model(LoadOptions(model=options.teacher))
    if teacher.head.script not in ("run_classifier", "run_ner"):
        raise InputError(f"--teacher={options.teacher} is neither a classifier nor a tagger.")
    call, _ = begin(options, teacher.head.script)
    for name in ("init_checkpoint", "teacher", "unlabelled_file"):
        call.defaults[name] = getattr(options, name)
    student = open_model(options.init_checkpoint, heads(), Overrides.of(call.options()))
    call.defaults |= usual_settings(call, student, _count_unlabelled(call, teacher))
    scores = train(call)
    if call.options().dry_run:
        return scores
    models = {"teacher": teacher, "student": load_model(LoadOptions(model=options.output_dir))}
    return scores | _compare(models, call, options)


def _count_unlabelled(call: Invocation, teacher: TrainedModel) -> int:
    script_options, count = call.options(), 0
    for path in unlabelled_files(script_options):
        with silently():
            if isinstance(script_options, NerOptions):
                count += len(read_unlabelled(path, script_options).sentences)
            else:
                learned = ColumnNames(**teacher.settings.get("columns", {}))
                text, header = map(script_options.explicit, ("text_column", "column_names"))
                columns = ColumnNames(text or learned.text, header=header or learned.header)
                count += sum(1 for _ in read_texts(path, script_options, columns, 1))
    return count


def _compare(models: dict[str, TrainedModel], call: Invocation, options: DistillOptions) -> Scores:
    """Scores both models on the student's dev set, each with its own tokenizer and length."""
    measured = {}
    for name, model in models.items():
        own = {flag: value for flag, value in model.settings.items() if flag in _WAYS_OF_READING}
        if "task_name" in call.user_flags:
            own = {}
        task = read_task(call, model.spec.tokenizer, max_seq_length=model.max_seq_length, **own)
        if not task.data.dev:
            log.info("There is no dev set, so the two are not compared. See --eval_file.")
            return {}
        measured[name] = measure(backend_for(model), task)
    note = overlap_note(models["teacher"], "teacher", task)
    path = os.path.join(options.output_dir, _TABLE_FILE)
    compare_models(path, measured, list(map(_megabytes, models.values())), note)
    return {f"teacher_{name}": value for name, value in measured["teacher"].scores.items()}


def _megabytes(model: TrainedModel) -> float:
    if model.stored.is_quantized:
        return model_megabytes(model.stored.folder)
    shapes = map(model.stored.weights.shapes.__getitem__, model.stored.model_weight_names())
    return 4 * sum(map(math.prod, shapes)) / 1e6
