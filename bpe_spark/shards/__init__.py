"""Token shards: how they are cut, written, read back and checked."""
