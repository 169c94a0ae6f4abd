"""The work of a build as plain functions, in a folder for each stage. `shardmill.transforms` wires them into Beam."""
