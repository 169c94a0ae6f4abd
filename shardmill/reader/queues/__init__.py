"""The parts of `shardmill.queues`."""
