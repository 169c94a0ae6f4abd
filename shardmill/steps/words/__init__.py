"""Compares texts by their words."""
