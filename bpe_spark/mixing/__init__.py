"""Mix finished folders of shards by weight. Start at `commands/mix.py`, which has the steps.

folders         opens the folders, and chooses the mix's layout
source_shards   describes each shard that is sampled, and measures the sources
dedup           leaves out held-out and duplicate documents
sampling        decides each source's tokens, and which documents give them
ranges          reads the sampled documents, in a task
writing         copies them into new shards; `encode --shuffle` uses it too
accounting      counts what each source gave, for the manifest
"""
