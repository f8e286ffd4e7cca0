"""The bare encoder, and its vectors."""

from core.options import Command
from runtime.head import Task
from tasks.embedding.options import FeatureOptions

TASK = Task((Command("extract_features", FeatureOptions, "tasks.embedding.run:run"),))
