"""The nodes that a Dataset starts from."""
