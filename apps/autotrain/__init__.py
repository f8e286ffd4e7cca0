"""`bertkit train` and `bertkit distill`: choosing settings for the training scripts."""
