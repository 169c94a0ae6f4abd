"""The parts of a config that choose rows, what they depend on, and the checks that they must pass."""
