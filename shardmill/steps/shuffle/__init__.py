"""Sorts runs of records or notes by key across workers, and writes the shards."""
