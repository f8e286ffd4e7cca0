"""Writes what replay.py runs: a step's programs and batches, and the CPU's results."""

import json
from typing import Any

import numpy as np

from benchmarks.gpu.capture import Step, flattened
from benchmarks.gpu.cards import CARDS
from modeling.config import SHAPE_SETTINGS, BertConfig
from modeling.fine_tuning import BertForSequenceClassification
from modeling.pretraining import BertForPreTraining

# transformers' label for a token that is not predicted.
_IGNORED = -100


def write_bundle(path: str, step: Step, expected: dict[str, np.ndarray], card: str) -> None:
    model, num_passes = step.model, len(step.passes["token_ids"])
    programs = {
        "check": step.check_program(),
        "pass": step.program("pass"),
        "update": step.program("update"),
    }
    groups = {
        "check": step.pass_arguments(step.check_batch),
        "update": step.update_arguments(),
        "expected": expected,
    }
    for number in range(num_passes):
        batch = {name: arrays[number] for name, arrays in step.passes.items()}
        groups[f"pass_{number}"] = step.pass_arguments(batch)
    peer, groups["peer"] = _for_transformers(step)
    weights = model.named_weights()
    settings = (*SHAPE_SETTINGS, "hidden_dropout_prob", "attention_probs_dropout_prob")
    config = {name: getattr(model.config, name) for name in settings}
    if peer == "BertForSequenceClassification":
        config["num_labels"] = model.head.bias.shape[0]
    manifest = {
        "card": card,
        "precision": model.compute_dtype,
        "peak_teraflops": CARDS[card].teraflops[model.compute_dtype],
        "flops": step.flops(),
        "num_passes": num_passes,
        "programs": {name: (each.inputs, each.outputs) for name, each in programs.items()},
        "variables": {
            name: (list(each.shape), name in weights) for name, each in step.variables.items()
        },
        "peer": peer,
        "config": config,
    }
    arrays: dict[str, Any] = {"manifest": np.array(json.dumps(manifest))}
    arrays |= {name: np.frombuffer(each.hlo, np.uint8) for name, each in programs.items()}
    for prefix, group in groups.items():
        arrays |= {f"{prefix}:{name}": array for name, array in flattened(group).items()}
    with open(path, "wb") as file:
        np.savez_compressed(file, **arrays)


def _for_transformers(step: Step) -> tuple[str | None, dict[str, np.ndarray]]:
    """Returns the class that learns the same task there, and the step's examples as its inputs."""
    model, examples = step.model, step.examples
    length = max(map(len, examples))
    config = model.config
    is_changed = config.direction != BertConfig.direction or getattr(model, "ablation", None)
    if config.family != "bert" or is_changed or not model.encoder.embeddings.trainable:
        return None, {}

    def padded(rows: list[np.ndarray]) -> np.ndarray:
        return np.array([np.pad(row, (0, length - len(row))) for row in rows], np.int64)

    inputs = {
        "input_ids": padded([each.token_ids for each in examples]),
        "token_type_ids": padded([each.segment_ids for each in examples]),
        "attention_mask": padded([np.ones(len(each)) for each in examples]),
    }
    if type(model) is BertForSequenceClassification and not (
        model.is_regression or model.multi_label
    ):
        labels = np.array([each.targets[0] for each in examples], np.int64)
        return "BertForSequenceClassification", inputs | {"labels": labels}
    if not isinstance(model, BertForPreTraining) or not model.uses_pooler:
        return None, {}
    labels, is_random_next = np.full((len(examples), length), _IGNORED), []
    for row, example in zip(labels, examples, strict=True):
        positions, targets, weights = (
            model.by_loss(np.array([values]))
            for values in (example.output_positions, example.targets, example.weights)
        )
        is_real = weights["masked_lm"] > 0
        row[positions["masked_lm"][is_real]] = targets["masked_lm"][is_real]
        is_random_next.append(int(targets["next_sentence"][0]))
    pair_labels = {"next_sentence_label": np.array(is_random_next)}
    return "BertForPreTraining", inputs | {"labels": labels} | pair_labels
