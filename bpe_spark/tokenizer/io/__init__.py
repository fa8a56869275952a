"""Read and write tokenizers' files: our `bpe-spark.json` (`native.py`), and other libraries'.

Start at `registry.py`, which lists each format's reader and writers. A reader takes a
`TokenizerFile` (`common.py`) and returns a model, or None for another format's file. `origin.py`
reads the files beside it, on disk or on the Hub, and `bos.py` finds the token that starts a text.
"""
