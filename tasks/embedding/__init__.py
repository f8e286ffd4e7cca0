"""Vectors of texts: the encoder's features, and training an embedder."""

from core.options import Command
from model_io.task_spec import NO_HEAD
from tasks.embedding.options import EmbedderOptions, FeatureOptions

HEAD = NO_HEAD._replace(
    name="embedder", scope="sentence/", has_weights=False, script="run_embedder"
)
COMMANDS = [
    Command("extract_features", FeatureOptions, "tasks.embedding.features:run"),
    Command(
        "run_embedder",
        EmbedderOptions,
        "tasks.embedding.run:run",
        "tasks.embedding.run:EmbedderTask",
    ),
]
