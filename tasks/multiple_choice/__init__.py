"""Choosing how a text goes on: SWAG."""
