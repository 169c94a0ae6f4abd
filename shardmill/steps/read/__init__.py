"""ReadSources: lists and scans the sources, and hands out their rows as Blocks."""
