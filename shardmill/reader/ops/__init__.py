"""The operations of a Dataset, each a kind of Node."""
