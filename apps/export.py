"""`bertkit export`: an export is kept only once it has been loaded and compared with its model."""

import os

from apps.dev_sets import Task, compare_models, measure, overlap_note, read_dev_set
from apps.options import ExportOptions
from core import filesystem
from core.errors import InputError, log
from core.files import new_folder
from data.tokenization.wordpiece_learning import require_tensorflow_text
from devices.replicas import whole_float32
from export import hugging_face_writer, onnx_export, saved_model_export
from export.padded_model import ExportCheck, exports_sentence_vector
from inference.evaluation import Scores
from inference.tensorflow_backend import TensorFlowBackend
from model_io.exported import model_megabytes
from model_io.trained_model import TrainedModel
from modeling.task_model import FineTuningModel
from tasks.loading import load_model


def run(options: ExportOptions) -> Scores:
    if options.format == "onnx":
        onnx_export.require_libraries()
    if options.format == "saved_model_text":
        require_tensorflow_text("--format=saved_model_text", "choose another format")
    scores: Scores = {}
    with new_folder(options.output_dir) as folder, whole_float32():
        model = load_model(options)
        dev_set = None
        if options.eval_file:  # Read first, so that a fault in it shows before the work.
            dev_set = read_dev_set(model, options.eval_file, options.other_flags)
        backend = TensorFlowBackend(model)
        check = ExportCheck(backend)
        _check_sentence_vector(backend, options.format)
        if not options.truncate:
            _require_whole_texts(backend, options.format)
        if options.format == "onnx":
            difference = onnx_export.export(backend, folder, check)
            if dev_set:
                difference, scores = _quantize_and_score(model, folder, check, dev_set)
            elif options.quantize:
                difference = onnx_export.quantize(model, folder, check)
        elif options.format == "huggingface":
            difference = hugging_face_writer.export(backend, folder, check)
        else:
            takes_text = options.format == "saved_model_text"
            difference = saved_model_export.export(backend, folder, check, takes_text)
    if options.format.startswith("saved_model") and not filesystem.is_plain(options.output_dir):
        log.warning("TensorFlow loads no model from a path with [, *, ? or \\. Move it to use it.")
    log.info(
        f"Wrote {options.output_dir}. "
        f"On sample inputs it differs from the model by at most {difference:.1g}."
    )
    return scores


def _quantize_and_score(
    model: TrainedModel, folder: str, check: ExportCheck, dev_set: Task
) -> tuple[float, Scores]:
    """Returns the int8 export's largest difference, and its scores beside those of float32."""
    before = measure(onnx_export.reopen(model, folder), dev_set)
    size_before = model_megabytes(folder)
    difference = onnx_export.quantize(model, folder, check)
    after = measure(onnx_export.reopen(model, folder), dev_set)
    sizes = size_before, model_megabytes(folder)
    measured = {"float32": before, "int8": after}
    note = overlap_note(model, "model", dev_set)
    compare_models(os.path.join(folder, "quantization.md"), measured, sizes, note)
    scores_before = {f"{name}_before": value for name, value in before.scores.items()}
    return difference, after.scores | scores_before


def _require_whole_texts(backend: TensorFlowBackend, format: str) -> None:
    """Refuses a format that would cut the texts which the model reads in windows."""
    model, network = backend.model, backend.network
    pools = model.settings.get("long_text") in ("whole", "windows")
    marks_tokens = isinstance(network, FineTuningModel) and network.reads_every_token
    if (pools and format != "onnx") or (marks_tokens and format == "saved_model_text"):
        raise InputError(
            f"{model.stored.name} reads long texts whole, and as --format={format} it would be "
            f"given only their first {model.max_seq_length} tokens. Choose --format=onnx, which "
            "bertkit runs on whole texts, or accept the cut with --truncate."
        )


def _check_sentence_vector(backend: TensorFlowBackend, format: str) -> None:
    """Says if the export will lack the sentence embedding, and stops if that would be wrong."""
    model, sentence = backend.model, backend.model.metadata.sentence
    if sentence is None:
        return
    adds_lower_casing = sentence.do_lower_case and not model.spec.tokenizer.do_lower_case
    if sentence.unsupported:
        log.warning("the export has no sentence vector, since that needs %s.", sentence.unsupported)
    elif format != "huggingface" and not exports_sentence_vector(backend):
        log.warning("the export has no sentence vector, since it cannot tell where a prompt ends.")
    elif format == "saved_model_text" and (sentence.prompt(None) or adds_lower_casing):
        raise InputError(
            f"{model.stored.name} lower-cases each text or puts a prompt before it, which "
            "saved_model_text cannot do. Choose --format=saved_model or --format=onnx."
        )
