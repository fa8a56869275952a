"""Train an exact BPE tokenizer on a whole corpus and encode it into token shards, on Spark."""

__version__ = "0.1.0"
