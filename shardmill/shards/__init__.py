"""Shard files and their indexes: writing, reading by position, and verification."""
