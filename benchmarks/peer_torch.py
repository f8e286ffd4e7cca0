"""transformers on PyTorch, ONNX Runtime and Hugging Face's tokenizers as contestants."""

import os
from collections.abc import Callable
from typing import Any

import onnxruntime
import tokenizers
import torch
import transformers

from benchmarks.protocol import BATCH_SIZE, MATRIX_SIZE, Job, in_batches, take_turns

Play = Callable[[Any], object]
Examples = list[dict[str, Any]]

_IGNORED = -100
_INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]
_ONNX_BATCH_SIZE = 16


def _padded(examples: Examples) -> dict[str, Any]:
    """To the batch's longest."""

    def column(rows: list[list[int]]) -> Any:
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)

    ids, segments = ([each[name] for each in examples] for name in ("token_ids", "segment_ids"))
    mask = [[1] * len(each) for each in ids]
    return dict(zip(_INPUT_NAMES, map(column, (ids, mask, segments)), strict=True))


def _with_labels(examples: Examples) -> dict[str, Any]:
    batch = _padded(examples)
    first_targets = torch.tensor([int(each["targets"][0]) for each in examples])
    if "weights" not in examples[0]:
        return batch | {"labels": first_targets}
    labels = torch.full_like(batch["input_ids"], _IGNORED)
    for row, each in enumerate(examples):
        for position, word in zip(each["output_positions"], each["targets"], strict=True):
            if position:
                labels[row, position] = word
    return batch | {"labels": labels, "next_sentence_label": first_targets}


def _by_length(examples: Examples) -> Examples:
    return sorted(examples, key=lambda each: len(each["token_ids"]))


def train(job: Job) -> Play:
    if "model" in job:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            job["model"], num_labels=job["num_labels"], attn_implementation="sdpa"
        )
    else:
        config = transformers.BertConfig(**job["config"])
        model = transformers.AutoModelForPreTraining.from_config(config, attn_implementation="sdpa")
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, eps=1e-6, weight_decay=0.01, fused=True)

    def play(examples: Examples) -> None:
        for batch in in_batches(examples):
            inputs = _with_labels(batch)
            if not hasattr(model.config, "type_vocab_size"):
                del inputs["token_type_ids"]
            with torch.autocast("cpu", torch.bfloat16, enabled=job["precision"] == "bfloat16"):
                loss = model(**inputs).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    play(job["sample"][:BATCH_SIZE])
    return play


def train_grouped(job: Job) -> Play:
    job["rounds"] = job["grouped_rounds"]
    return train(job)


def _onnx_session(folder: str) -> Any:
    path = os.path.join(folder, "peer.onnx")
    if not os.path.exists(path):
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
        sample = _padded([{"token_ids": [5] * n, "segment_ids": [0] * n} for n in (7, 4)])
        free = {name: {0: "batch", 1: "length"} for name in _INPUT_NAMES}
        torch.onnx.export(
            model,
            (),
            path,
            kwargs=sample,
            input_names=_INPUT_NAMES,
            dynamic_axes=free,
            dynamo=False,
        )
    options = onnxruntime.SessionOptions()
    # Its default counts physical cores, and would leave half of a virtual machine idle.
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options)


def predict_onnx(job: Job) -> Play:
    session = _onnx_session(job["model"])

    def play(examples: Examples) -> None:
        for batch in in_batches(_by_length(examples), _ONNX_BATCH_SIZE):
            session.run(None, {name: array.numpy() for name, array in _padded(batch).items()})

    play(job["sample"][:BATCH_SIZE])
    return play


def respond(job: Job) -> Play:
    classify = transformers.pipeline("text-classification", job["model"], device="cpu")
    classify("A first call.")
    return lambda lines: [classify(line) for line in lines]


def respond_onnx(job: Job) -> Play:
    session = _onnx_session(job["model"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])

    def play(lines: list[str]) -> None:
        for line in lines:
            session.run(None, dict(tokenizer(line, return_tensors="np")))

    play(["A first call."])
    return play


def tokenize(job: Job) -> Play:
    """On all cores and without offsets, its fastest way."""
    fresh = [tokenizers.BertWordPieceTokenizer(job["vocab_file"]) for _ in job["rounds"]]

    def play(number: int) -> object:
        encodings = fresh[number]._tokenizer.encode_batch_fast(job["lines"], False, False)
        return [encoding.ids for encoding in encodings]

    return play


if __name__ == "__main__":
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    contestants = (train, train_grouped, predict_onnx, respond, respond_onnx, tokenize)
    take_turns({each.__name__: each for each in contestants}, lambda: matrix @ matrix)
