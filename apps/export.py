"""`bertkit export`: an export is kept only once it has been loaded and compared with its model."""

from apps.options import ExportOptions
from apps.quantization import Quantizer
from core import filesystem
from core.errors import log
from core.files import new_folder
from data.tokenization.wordpiece_learning import require_tensorflow_text
from devices.replicas import whole_float32
from export import hugging_face_writer, onnx_export, saved_model_export
from export.padded_model import ExportCheck, exports_sentence_vector
from inference.evaluation import Scores
from inference.tensorflow_backend import TensorFlowBackend
from tasks.loading import load_model


def run(options: ExportOptions) -> Scores:
    if options.format == "onnx":
        onnx_export.require_libraries()
    if options.format == "saved_model_text":
        require_tensorflow_text("--format=saved_model_text", "choose another format")
    scores: Scores = {}
    with new_folder(options.output_dir) as folder, whole_float32():
        model = load_model(options)
        shrinking = Quantizer(model, options) if options.quantize else None
        backend = TensorFlowBackend(model)
        check = ExportCheck(backend)
        _warn_of_lost_vector(backend, options.format)
        if options.format == "onnx":
            difference = onnx_export.export(backend, folder, check)
            if shrinking:
                difference, scores = shrinking.run(folder, check)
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


def _warn_of_lost_vector(backend: TensorFlowBackend, format: str) -> None:
    sentence = backend.model.metadata.sentence
    if sentence and sentence.unsupported:
        log.warning("the export has no sentence vector, since that needs %s.", sentence.unsupported)
    elif sentence and format != "huggingface" and not exports_sentence_vector(backend):
        log.warning("the export has no sentence vector, since it cannot tell where a prompt ends.")
    elif (
        sentence
        and format == "saved_model_text"
        and (sentence.nonempty_prompts or sentence.do_lower_case)
    ):
        log.warning("the export leaves prompts and lower-casing to you; see its export.json.")
