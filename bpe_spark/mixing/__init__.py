"""Mix finished folders of shards by weight. Start at `commands/mix.py`, which has the steps.

folders         opens the folders and the earlier stages, and chooses the mix's layout
source_shards   describes each shard that is drawn from, and measures the sources
naming          tells which source a document belongs to
dedup           leaves out listed, held-out and duplicate documents
budget          turns the weights into each source's tokens
order           puts the documents in order, in tasks
draw            runs those tasks, from the driver
ranges          reads the drawn documents, in a task
writing         writes them into new shards; `encode --shuffle` uses it too
accounting      counts what each source gave, for the manifest
forecast        works out a run's shares and repeats, for the dry run of `build`
"""
