"""CheckKeys and ShuffleIntoShards: regroups runs by key, and writes the shards."""
