"""Finds, imports and calls the config's `transform`."""
