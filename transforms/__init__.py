"""PTransforms: thin wiring around the plain functions in `shardmill.steps`."""
