"""Learning a vocabulary from word tables: what `merges` and `unigram` share."""
