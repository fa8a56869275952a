"""The driver's tables of pair counts, which pick each round's winners.

`counts.py` picks by count, and `wordpiece.py` by score. Each has its kernels in a module beside it.
`trainers/orders.py` says what a table must do, and which order of merges uses which.
"""
