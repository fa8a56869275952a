"""One module for each shard format. All numbers in them are little-endian."""
