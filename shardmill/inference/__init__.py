"""Works out a config from the data, for `shardmill init`."""
