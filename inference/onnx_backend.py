"""An ONNX export, run by ONNX Runtime on batches of like length. It needs no TensorFlow."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from core import filesystem
from core.errors import InputError
from core.parallel import available_cores, in_parts
from data.batches.examples import Example
from inference.backend import Outputs
from model_io.exported import INPUT_NAMES, MODEL_FILE, SENTENCE_OUTPUT, WORDS_FILE
from model_io.task_spec import SEQUENCE_OUTPUT
from model_io.trained_model import TrainedModel

Arrays = Mapping[str, np.ndarray]

# With more, a batch's activations no longer stay in the processor's cache.
_MAX_BATCH_TOKENS = 512
# What one more batch costs, for reading the weights again, in tokens of padding.
_MAX_PADDING = 16
_WHOLE_EXAMPLES_AT_ONCE = 256
# Set in an int8 file that has a scale for each token. Those of bertkit 0.1 have one for a batch.
QUANTIZATION_PROPERTY = "quantization"


def open_session(model: str | bytes, threads: int | None = None) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError(
            "an ONNX export needs one more library: pip install onnxruntime"
        ) from error

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if threads or not os.environ.get("ORT_INTRA_OP_NUM_THREADS"):
        # Its default counts physical cores, also those that this process may not use.
        options.intra_op_num_threads = threads or available_cores()
    # Else its threads keep the cores busy after a call, when the tokenizer needs them.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxBackend:
    def __init__(self, model: TrainedModel, threads: int | None = None) -> None:
        self.model = model
        self._threads = threads
        self._session = self._open(MODEL_FILE)
        self._names = [output.name for output in self._session.get_outputs()]
        self._words = self._open(WORDS_FILE) if model.head.has_word_logits else None
        self._max_tokens, self._max_padding = _MAX_BATCH_TOKENS, _MAX_PADDING
        if model.stored.is_quantized:
            # Padding may reorder a kernel's sums, and a last bit can change an int8 value.
            self._max_padding = 0
            if QUANTIZATION_PROPERTY not in self._session.get_modelmeta().custom_metadata_map:
                self._max_tokens = 0  # Each sequence runs alone, so that it has its own scale.

    def outputs(self, examples: Sequence[Example]) -> Outputs:
        sequences = [example.sequences() for example in examples]
        names = self.model.head.output_names
        rows = iter(self._run(list(itertools.chain(*sequences)), names, _at_output_positions))
        outputs = [np.concatenate(list(itertools.islice(rows, len(each)))) for each in sequences]
        if self._words is None:
            return outputs
        return [self._words.run(None, {"vectors": vectors})[0] for vectors in outputs]

    def vectors(self, examples: Sequence[Example]) -> Iterator[np.ndarray]:
        self._require(SEQUENCE_OUTPUT in self._names, "has only its head's outputs")
        for part in in_parts(examples, _WHOLE_EXAMPLES_AT_ONCE):
            yield from self._run(part, [SEQUENCE_OUTPUT], lambda row, each: row[: len(each)])

    def sentence_vectors(self, examples: Sequence[Example]) -> np.ndarray:
        if self.model.metadata.sentence is None or SEQUENCE_OUTPUT not in self._names:
            return np.array([vectors.mean(axis=0) for vectors in self.vectors(examples)])
        pools_all = all(len(each.output_positions) == len(each) for each in examples)
        self._require(
            pools_all and SENTENCE_OUTPUT in self._names, "cannot tell where a prompt ends"
        )
        return np.array(self._run(examples, [SENTENCE_OUTPUT], lambda row, _: row))

    def _require(self, has_vectors: bool, cause: str) -> None:
        if not has_vectors:
            raise InputError(
                f"the export {self.model.stored.name} {cause}, so it gives no such vectors. "
                "Use the model that it was made from."
            )

    def _run(
        self,
        examples: Sequence[Example],
        names: Sequence[str],
        pick: Callable[[np.ndarray, Example], np.ndarray],
    ) -> Outputs:
        """Returns what `pick` takes of each example's row in the named outputs."""
        results: dict[int, np.ndarray] = {}
        for indices in batches_by_length(examples, self._max_tokens, self._max_padding):
            batch = padded([examples[index] for index in indices])
            rows = stacked(self._session.run(list(names), batch))
            for index, row in zip(indices, rows, strict=True):
                results[index] = pick(row, examples[index])
        return [results[index] for index in range(len(examples))]

    def _open(self, name: str) -> Any:
        folder = self.model.stored.folder
        if not filesystem.exists(path := os.path.join(folder, name)):
            raise InputError(f"{path} is missing. Put it back, or export the model again.")
        try:
            if not filesystem.is_remote(folder):
                return open_session(path, self._threads)
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as local:
                for file in (each for each in filesystem.listdir(folder) if each.startswith(name)):
                    filesystem.copy(os.path.join(folder, file), os.path.join(local, file))
                return open_session(os.path.join(local, name), self._threads)
        except Exception as error:
            if not type(error).__module__.startswith("onnxruntime"):  # They share no other base.
                raise
            raise InputError(f"{path} is damaged: {str(error).split(' : ')[-1]}") from error


def batches_by_length(
    examples: Sequence[Example], max_tokens: int, max_padding: int
) -> Iterator[list[int]]:
    """Yields each batch's indices, the shortest examples first."""
    batch: list[int] = []
    tokens = 0
    for length, index in sorted((len(example), index) for index, example in enumerate(examples)):
        padding = length * len(batch) - tokens
        if batch and (length * (len(batch) + 1) > max_tokens or padding > max_padding):
            yield batch
            batch, tokens = [], 0
        batch.append(index)
        tokens += length
    if batch:
        yield batch


def padded(examples: Sequence[Example]) -> Arrays:
    ids, mask, segments = np.zeros((3, len(examples), max(map(len, examples))), np.int32)
    for row, example in enumerate(examples):
        ids[row, : len(example)] = example.token_ids
        mask[row, : len(example)] = 1
        segments[row, : len(example)] = example.segment_ids
    return dict(zip(INPUT_NAMES, (ids, mask, segments), strict=True))


def stacked(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Returns one array for the outputs of a head's `output_names`."""
    return np.stack(outputs, axis=-1) if len(outputs) > 1 else np.asarray(outputs[0])


def _at_output_positions(row: np.ndarray, example: Example) -> np.ndarray:
    """Returns the example's outputs. A row without an axis of tokens is [CLS]'s."""
    return row[None] if row.ndim == 1 else row[example.output_positions]
