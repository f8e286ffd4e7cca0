"""The bare encoder, and its vectors."""
