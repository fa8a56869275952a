"""Unigram training: a seed of frequent substrings, then rounds of EM and pruning."""
