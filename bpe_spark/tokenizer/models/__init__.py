"""Tokenizers as plain data, with no compiled code.

`kinds.py` lists the kinds that we train, and their traits. A `Model` is one of three classes, which
share `base.py`:

    byte_bpe.py   byte-level BPE, ours or another library's
    subword.py    our models of characters: classic and SentencePiece BPE, WordPiece and Unigram
    space_bpe.py  another library's BPE of characters, such as Llama 2's

`merging.py` is BPE's loop in plain Python.
"""
