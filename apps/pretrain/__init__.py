"""`bertkit pretrain`: from raw text to a model, by a chain of the other commands."""
