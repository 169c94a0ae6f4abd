"""Feature types and the config file."""
