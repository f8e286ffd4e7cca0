"""The original's pre-training records: making, storing and streaming them."""
