"""Train a vocabulary on word tables, with the words divided among Spark's tasks.

A *slice* is one task's share of the words. A *round* is one request to all slices, and their
answers. To follow one merge from the loop to a slice and back, read:

1. `driver.learn_from` sizes the slices and picks the exchange. `exchange/leaders.py` starts their
   tasks, and `loop.Training.run` runs the rounds and saves checkpoints.
2. `bpe/learner.py` makes the `Trainer` of `bpe/driver.py`. Its `rounds` takes the winning pairs
   from its pair table, and its `_merge` gives the exchange a `Request` (`messages.py`) with the
   range of the new IDs. The merges themselves travel beside the request.
3. `exchange/sockets.py`: `SocketExchange.ask` writes the request to every task's socket. On the
   executor, `SliceServer.serve` reads it.
4. `bpe/slice.py`: `Slice.answer` rewrites its words with `slice_kernels.apply_merges`, and answers
   with the `NeighbourCounts` of each new token.
5. `ask` returns the answers to `Trainer._merge`, whose table (`bpe/tables/`) adds them up in
   `absorb`.

`options.py` has what a user may ask for, and `spec.py` what that comes to. `learners.py` chooses
between `bpe/` and `unigram/`. `parent.py`, `extend.py` and `shrink.py` start from another
tokenizer.
"""
