"""Turn texts into IDs with compiled kernels. Start at `pipeline.py`, and follow a text:

    preparation.py    cuts out added tokens (`added_tokens.py`), and normalizes the rest
    piece_encoder.py  has the pattern cut it into pieces, and encodes a chunk of them at a time
    cached_pieces.py  copies the tokens of known pieces from the word cache (`word_cache.py`)
    lockstep.py       merges the new words of byte-level BPE, many at once
    word_models.py    encodes any other piece, by `merging.py` or `automaton.py`

`short_text.py` runs the same kernels on one string, without making a batch of it.
`reference.py` defines the same results in plain Python, and is the easiest to read first.

A kernel that writes IDs takes `ids` and `out`, the index at which to start, and returns the index
after its last ID.
"""
