"""What the tasks share, above all fine-tuning."""
