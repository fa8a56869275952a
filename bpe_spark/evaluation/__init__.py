"""Measure tokenizers on a corpus, and report on them."""
