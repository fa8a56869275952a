"""The index of where each pair occurs in a slice.

A pair is *owned* by its newer token, because all its occurrences arise when that token is made.
Each token therefore writes, once, a *run* of positions for each neighbour that it has. Its block
of the index, in `entries` from `blocks[token]` on, has three parts:

    keys       2 * neighbour + side, for each run
    ends       where each run ends, counted from the first position
    positions  the cell at which each occurrence of the pair starts, ascending in a run

Runs are never updated: a position is checked against the cells when it is used. A merged pair's
run is *spent*. Now and then the blocks close up over the spent runs, so the index hardly grows.
"""

from typing import NamedTuple

from bpe_spark.arrays import I32, I64, U32
from bpe_spark.kernels.intrinsics import get, move, put
from bpe_spark.kernels.jit import inline, kernel, subroutine
from bpe_spark.trainers.bpe.neighbours import key_of

_SPENT = 0  # as a run's first position: no word starts at that cell


class Runs(NamedTuple):
    entries: U32
    blocks: I64  # by token
    first_run: I64  # by token: how many runs the older ones own


@inline
def run_count(runs: Runs, owner: int) -> int:
    return get(runs.first_run, owner + 1) - get(runs.first_run, owner)


@inline
def run_key(runs: Runs, owner: int, run: int) -> int:
    return get(runs.entries, get(runs.blocks, owner) + run)


@inline
def run_bounds(runs: Runs, owner: int, run: int) -> tuple[int, int]:
    """Return where the run's positions start and end in `entries`."""
    count = run_count(runs, owner)
    ends = get(runs.blocks, owner) + count
    start = get(runs.entries, ends + run - 1) if run else 0
    return ends + count + start, ends + count + get(runs.entries, ends + run)


@inline
def find_run(runs: Runs, left: int, right: int) -> tuple[int, int]:
    """Return the bounds of a pair's run, which are empty if the slice never had the pair."""
    owner, key = max(left, right), key_of(left, right)
    for run in range(run_count(runs, owner)):
        if run_key(runs, owner, run) == key:
            return run_bounds(runs, owner, run)
    return 0, 0


@inline
def lay_out_block(runs: Runs, owner: int, count: int, sizes: I64, stride: int) -> None:
    """Make room for the runs of a token whose keys are written already.

    `sizes[stride * key]` comes as each run's size, and leaves as the place where that run starts.
    """
    ends = get(runs.blocks, owner) + count
    cursor = positions = ends + count
    for run in range(count):
        field = stride * run_key(runs, owner, run)
        size = get(sizes, field)
        put(sizes, field, cursor)
        cursor += size
        put(runs.entries, ends + run, cursor - positions)
    put(runs.first_run, owner + 1, get(runs.first_run, owner) + count)
    put(runs.blocks, owner + 1, cursor)


@inline
def mark_spent(runs: Runs, start: int, end: int) -> None:
    if start < end:
        put(runs.entries, start, _SPENT)


@subroutine
def drop_spent(runs: Runs, tokens: int) -> None:
    """Close up the index over the spent runs, moving all between two of them in one go."""
    entries, unmoved, freed = runs.entries, 0, 0
    for owner in range(tokens):
        count, block, freed_before = run_count(runs, owner), get(runs.blocks, owner), freed
        put(runs.blocks, owner, block - freed)
        start = positions = block + 2 * count
        move(entries, unmoved - freed, unmoved, positions - unmoved)
        ends, unmoved = block + count - freed, positions
        for run in range(count):
            end = positions + get(entries, ends + run)
            if start < end and get(entries, start) == _SPENT:
                move(entries, unmoved - freed, unmoved, start - unmoved)
                unmoved, freed = end, freed + end - start
            put(entries, ends + run, end - positions - (freed - freed_before))
            start = end
    move(entries, unmoved - freed, unmoved, get(runs.blocks, tokens) - unmoved)
    put(runs.blocks, tokens, get(runs.blocks, tokens) - freed)


@kernel
def list_keys(runs: Runs, first: int, last: int, keys: I32) -> None:
    """Write into `keys` the key of each run that the tokens in [first, last) own."""
    for owner in range(first, last):
        listed = get(runs.first_run, owner) - get(runs.first_run, first)
        for run in range(run_count(runs, owner)):
            put(keys, listed + run, run_key(runs, owner, run))
