"""Train a vocabulary by merging pairs: every kind of BPE, and WordPiece.

Start with `reference.py`, which defines the result in plain Python. `driver.py` is the real loop,
with its pair counts in `tables/`, and `learner.py` builds a model from its merges. `slice.py` is an
executor's side, whose data `cells.py` and `runs.py` describe. `parity.py` and `superwords.py` are
two other ways to choose merges.
"""
