"""The one training loop and what it runs on. Nothing here knows a task by name."""
