"""Applies fitted values: vocabularies, fills, scales and buckets."""
