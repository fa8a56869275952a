"""Write batches of documents into shards, for both `encode` and `mix`. Start at `sharder`.

sharder   runs the jobs from the driver, and resumes them
plan      groups the work into shards, and afterwards joins those that came out too small
tasks     is what the executors run
writer    streams one task's documents into staged shards
staged    describes a staged shard, and writes its index
"""
