"""Takes in the data that `shardmill.write` is given, and infers its features."""
