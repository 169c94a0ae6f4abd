"""Decides which split each row belongs to."""
