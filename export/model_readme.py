"""The README.md of a Hugging Face export, which the hub shows as the model's card."""

import json
import os
import re
from collections.abc import Iterator

from core import filesystem
from core.errors import escaped, listing
from core.files import write_lines
from model_io.hub import is_hub_name
from model_io.trained_model import TrainedModel
from reporting.run_record import RunRecord
from reporting.text_tables import markdown

# By the end of the class's name in transformers.
_PIPELINES = {
    "SequenceClassification": "text-classification",
    "TokenClassification": "token-classification",
    "QuestionAnswering": "question-answering",
    "MultipleChoice": "multiple-choice",
    "MaskedLM": "fill-mask",
}
_MAX_LABELS = 200


def write_readme(model: TrainedModel, folder: str) -> None:
    write_lines(os.path.join(folder, "README.md"), _lines(model))


def differences_in_transformers(model: TrainedModel) -> Iterator[str]:
    """Says how transformers reads input otherwise than the model was trained to."""
    if (long_text := model.settings.get("long_text", "head")) != "head":
        yield (
            f"The model was trained with --long_text={long_text}, which bertkit follows here too. "
            f"transformers reads only a text's first {model.max_seq_length} tokens, so it gives "
            "other results for longer texts."
        )
    if model.settings.get("tag_units") == "characters":
        yield "The model tags characters. Give transformers each character as a word of its own."
    if model.settings.get("document_context", False):
        yield (
            "The model was trained with --document_context. transformers reads only the text that "
            "it is given, so give it the surrounding sentences too."
        )


def _lines(model: TrainedModel) -> Iterator[str]:
    metadata, config = model.metadata, model.spec.config
    plain = "sentence-similarity" if metadata.sentence else "feature-extraction"
    pipeline = _PIPELINES.get(str(model.head.architecture).removeprefix("BertFor"), plain)
    record = RunRecord.read(model.stored.folder) if metadata.run else None
    start = str(record.settings["start"] if record else model.stored.name)
    is_on_hub = "/" in start and is_hub_name(start) and not filesystem.exists(start)
    # A path would tell of the machine that it was trained on.
    start = start.partition("@")[0] if is_on_hub else os.path.basename(start.rstrip("/"))
    library = "sentence-transformers" if metadata.sentence else "transformers"
    yield from ("---", f"library_name: {library}", f"pipeline_tag: {pipeline}")
    if is_on_hub:
        yield f"base_model: {json.dumps(start)}"
    yield from ("---", "", f"# A {pipeline} model", "")
    yield f"- Start model: {_as_text(start)}"
    if metadata.task:
        yield f"- Task: {_as_text(metadata.task)}"
    yield f"- Size: {config.num_hidden_layers} layers of {config.hidden_size}"
    yield f"- It reads up to {model.max_seq_length} tokens."
    yield from (f"- {difference}" for difference in differences_in_transformers(model))
    if pipeline == "token-classification":
        yield "- It tags words at their first token. Pass words, with `is_split_into_words=True`."
    if metadata.labels:
        yield f"- Labels: {listing(map(_as_text, metadata.labels), _MAX_LABELS)}"
    if metadata.thresholds:
        yield "- A label applies when its probability is above its `thresholds` in config.json."
    if record and record.scores:
        rows = ((_as_text(name), f"{value:.4g}") for name, value in record.scores.items())
        yield from ("", *markdown(("Score", "Value"), rows))
    elif record and (review := record.review):
        metric, score = (review["baseline"][name] for name in ("metric", "score"))
        yield f"- Its {_as_text(metric)} is {score:.4g}, on {_as_text(review['method'])}."


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!$:]", r"\\\g<0>", escaped(text))
