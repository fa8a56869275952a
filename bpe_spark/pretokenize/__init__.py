"""Normalize texts and cut them into pieces: the words that no token crosses.

Start at `PreTokenizer` in `pretokenizer.py`. `patterns.py` lists the named patterns, and
`normalizers.py` has the normalizers. `regex/` compiles any pattern to tables, and `scanners/` has
the kernels that cut text. `unicode.py` and `characters.py` hold the pinned Unicode data.
"""
