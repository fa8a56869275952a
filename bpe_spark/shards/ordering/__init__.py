"""Which document goes where: the shuffle, and the cuts between shards."""
