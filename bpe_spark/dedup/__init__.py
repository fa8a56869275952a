"""Deduplication and blocklists: `--deduplicate` and `--exclude-ids`. Start at `driver`."""
