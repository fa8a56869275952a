"""tokenizer.json, the file of `tokenizers` and `transformers`."""
