"""Models on disk: the original's checkpoints, model folders and Hugging Face weights."""
