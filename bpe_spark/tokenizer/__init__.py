"""Load a tokenizer, encode and decode with it, and write it for other libraries.

Start at `tokenizer.py`, the public `Tokenizer`. It has `loading.py` find and read a file, and then
passes each call to an engine (`engine.py`): `kernel_engine.py` for our compiled code, or
`library_engines.py` for what only another library runs exactly.

    models/     a tokenizer as plain data: its tokens, merges and rules
    encoder/    the kernels that turn texts into IDs, and their definition in plain Python
    io/         readers and writers of our model file and of other libraries' files
    editing.py  remove, add and rename tokens
    exports.py  the tokenizer files that go into a shard folder
    explain.py  the steps behind `tokenize --explain`
"""
