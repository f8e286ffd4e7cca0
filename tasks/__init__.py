"""A module for each task: its examples, head, metrics and output files."""
