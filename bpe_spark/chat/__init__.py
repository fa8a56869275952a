"""From a conversation to a text, with the ranges where special tokens and loss count."""
