"""Columns and a spec in, typed columns and rejects out."""
