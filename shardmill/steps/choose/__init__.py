"""ChooseRows: gives each row its split, and applies `where`, `dedupe` and `stratify`."""
