"""Text to token ids to packed batches: readers, the tokenizer, records and packing."""
