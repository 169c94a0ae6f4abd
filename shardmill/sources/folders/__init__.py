"""The formats in which each file is one row."""
