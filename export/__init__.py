"""Models for other programs. Each export is compared with its model before it is kept."""
