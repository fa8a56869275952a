"""The one writer of shards: tasks write drafts, which are then balanced, indexed and named."""
