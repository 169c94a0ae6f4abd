"""Self-contained HTML pages about datasets."""
