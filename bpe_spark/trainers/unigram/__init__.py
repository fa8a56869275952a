"""Train a Unigram model: start from frequent substrings, then repeat EM and pruning.

Start with `learner.py`, which runs the rounds. `seed.py` finds the substrings and `estimation.py`
does the driver's arithmetic, both on the trie of `trie.py`. `slice.py` is an executor's side, and
`reference.py` defines the results in plain Python.
"""
