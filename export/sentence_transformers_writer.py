"""The files by which sentence-transformers knows a model's vector, in their older form."""

import os
from collections.abc import Callable, Mapping

import numpy as np

from core.files import make_folder, write_json
from model_io import sentence_transformers as theirs
from model_io.trained_model import TrainedModel
from modeling.sentence_settings import DENSE_ACTIVATIONS, POOLING_MODES


def write_modules(
    model: TrainedModel,
    weights: Mapping[str, np.ndarray],
    folder: str,
    save_weights: Callable[[dict[str, np.ndarray], str], None],
) -> None:
    settings, modules = model.sentence, [{"path": "", "kind": "Transformer"}]

    def add(kind: str, config: dict[str, object]) -> str:
        modules.append({"path": f"{len(modules)}_{kind}", "kind": kind})
        make_folder(place := os.path.join(folder, modules[-1]["path"]))
        write_json(os.path.join(place, "config.json"), config)
        return place

    pooling: dict[str, object] = {"word_embedding_dimension": model.spec.config.hidden_size}
    if list(settings.pooling) == [mode for mode in POOLING_MODES if mode in settings.pooling]:
        pooling |= {
            name: mode in settings.pooling for mode, name in theirs.POOLING_SWITCHES.items()
        }
    else:  # Switches cannot give an order.
        pooling["pooling_mode"] = settings.pooling
    add("Pooling", pooling | {"include_prompt": settings.include_prompt})
    for number, layer in enumerate(settings.dense_layers):
        kernel = weights[f"sentence/dense_{number}/kernel"]
        config = {
            "in_features": len(kernel),
            "out_features": layer.size,
            "bias": layer.has_bias,
            "activation_function": torch_activation(layer.activation),
        }
        tensors = {"linear.weight": kernel.T}
        if layer.has_bias:
            tensors["linear.bias"] = weights[f"sentence/dense_{number}/bias"]
        save_weights(tensors, add("Dense", config))
    if settings.normalize:
        add("Normalize", {})

    listed = [
        {"idx": n, "name": str(n), "path": each["path"], "type": _class_path(each["kind"])}
        for n, each in enumerate(modules)
    ]
    write_json(os.path.join(folder, theirs.MODULES_FILE), listed)
    encoder = {"max_seq_length": model.sentence_length, "do_lower_case": settings.do_lower_case}
    write_json(os.path.join(folder, theirs.ENCODER_FILE), encoder)
    prompts = dict(settings.prompts)
    if settings.default_prompt_name:  # They refuse a default that names no prompt.
        prompts.setdefault(settings.default_prompt_name, "")
    if document := settings.prompt("document"):  # Their own empty one would hide a "passage".
        prompts["document"] = document
    general = {
        "prompts": prompts,
        "default_prompt_name": settings.default_prompt_name,
        "similarity_fn_name": settings.similarity,
        "truncate_dim": settings.truncate_dim,
    }
    write_json(os.path.join(folder, theirs.MODEL_FILE), general)


def torch_activation(name: str) -> str:
    return f"torch.nn.modules.{DENSE_ACTIVATIONS[name]}" if name in DENSE_ACTIVATIONS else name


def _class_path(kind: str) -> str:
    return f"sentence_transformers.models.{kind}"
