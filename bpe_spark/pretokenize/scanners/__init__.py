"""The scanners, which cut texts into pieces. `patterns.py` says which one a named pattern uses.

Any regex goes through `chain.py`, which runs it by its tables (`compiled.py`) or else with the
`regex` package (`backtracking.py`). The common patterns have faster scanners. `blockwise.py` does
GPT-2's and its successors, with `masks.py` for ASCII and `scalar.py` or `deepseek.py` for the rest.
`adjacent.py` does the patterns that only compare neighbouring characters.
"""
