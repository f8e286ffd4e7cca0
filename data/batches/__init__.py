"""Examples, their order, and packing them into batches."""
