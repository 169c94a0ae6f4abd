"""The steps of a build, as plain functions. `shardmill.transforms` wires them into a Beam graph."""
