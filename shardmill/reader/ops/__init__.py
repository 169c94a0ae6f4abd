"""The operations of a Dataset. One that serves both types of node has a class for each: `Take`, `StreamTake`."""
