"""The encoder: turns new rows into records with a version's own validation and fitted values. It needs no Beam."""
