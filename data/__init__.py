"""Text to token ids to packed batches, whatever the task."""
