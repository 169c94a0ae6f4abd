"""The errors that Shardmill raises on purpose. Each message names the place and the fix."""

AGAIN = "Copy it again or, if Shardmill made it, build with --force."
"""The remedy for a damaged file."""


class ShardmillError(Exception):
    """The base of them all."""

    exit_status = 1


class ConfigError(ShardmillError, ValueError):
    """A command, config or argument is wrong, or names something that is not there."""

    exit_status = 2


class DataError(ShardmillError):
    """The data does not fit what was declared about it."""


class DataLossError(DataError):
    """A stored file is damaged or incomplete."""


class CheckError(DataError):
    """A new version failed the config's `checks`, or repeats one that was rolled back. It was not published."""


class SupersededError(ShardmillError):
    """Another build, or a rollback, got there first."""


class OutOfRangeError(ShardmillError):
    """There are no more elements."""


class CancelledError(ShardmillError):
    """The queue is closed, and takes no more elements."""
