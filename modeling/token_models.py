"""Forwards to the new modules until every importer names them."""

from modeling.fine_tuning import *  # noqa: F403
from modeling.task_model import *  # noqa: F403
