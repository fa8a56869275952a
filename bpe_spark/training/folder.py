"""The names by which a trained tokenizer's folder is known."""

FORMAT = "tokenizer"
VERSION = 1
CHECKPOINT_NAME = "checkpoint.json"  # in the work folder
