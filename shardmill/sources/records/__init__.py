"""The formats of records that other tools have prepared for training."""
