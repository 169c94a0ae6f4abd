"""Rows that have been validated: their splits, `where`, and the files in which they wait for a rule."""
