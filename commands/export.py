"""`bertkit export`: an export is kept only once it has been loaded and compared with its model."""

from commands.options import ExportOptions, LoadOptions
from core.errors import InputError, log
from core.files import new_folder
from runtime.export import onnx_export, saved_model_export
from runtime.export.hugging_face_writer import write_folder
from runtime.export.padded_model import ExportCheck
from runtime.trained_model import TrainedModel, open_model


def run(options: ExportOptions) -> None:
    if options.format == "onnx":
        onnx_export.require_libraries()
    with new_folder(options.output_dir) as folder:
        model = open_model(options)
        check = ExportCheck(model)
        if options.format == "onnx":
            difference = onnx_export.export(model, folder, check, bool(options.quantize))
        elif options.format == "huggingface":
            difference = _export_for_transformers(model, folder, check)
        else:
            takes_text = options.format == "saved_model_text"
            difference = saved_model_export.export(model, folder, check, takes_text)
    log.info(
        "Wrote %s. On sample inputs it differs from the model by at most %.1g.",
        *(options.output_dir, difference),
    )


def _export_for_transformers(model: TrainedModel, folder: str, check: ExportCheck) -> float:
    has_more_layers = {"bilstm_layers", "feature_layers"} & model.card.head_settings.keys()
    if has_more_layers or model.blueprint.config.direction != "both":
        raise InputError(
            f"{model.source.name} reads in one direction, or has a BiLSTM or a feature-based head, "
            "which transformers' BERT lacks. Choose another --format."
        )
    weights = {
        name: weight.numpy()
        for name, weight in model.network.named_weights().items()
        if name in model.source.weights.shapes
    }
    write_folder(folder, weights, model.blueprint, model.card, model.max_seq_length)
    del weights
    reloaded = open_model(LoadOptions(model=folder))
    return check.require_same(check.packed_outputs(reloaded))
