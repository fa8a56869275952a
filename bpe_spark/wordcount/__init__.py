"""Counting words, and the word table on disk."""
