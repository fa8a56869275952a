"""The model, encoding and decoding, and other libraries' files."""
