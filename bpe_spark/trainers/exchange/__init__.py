"""Carry each round's request to the slices, and their answers back.

`sockets.py` is the default exchange, over the connections of `channel.py`. `leaders.py` starts its
Spark job, and starts another if that fails. `jobs.py` is the slower exchange that needs no
connections, and `slice_cache.py` keeps its slices between rounds.
"""
