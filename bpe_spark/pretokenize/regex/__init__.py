"""Compile a split pattern to the tables that `scanners/compiled.py` runs.

`parser.py` reads a pattern, by the rules of one of the `dialects.py`, into the nodes of `tree.py`.
`nfa.py` makes a graph of the tree, and `tables.py` a state machine of the graph. `spelling.py`
writes a tree as a pattern for another engine.
"""
