"""The `.model` of the `sentencepiece` library."""
