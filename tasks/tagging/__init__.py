"""Tagging each word: named entities, or plain tags such as parts of speech."""
