"""Our own and other libraries' tokenizer files. `registry` lists them."""
