"""Data from Python, for `write`, `WriteDataset` and the encoder alike: frames, arrays and dicts as Arrow columns."""
