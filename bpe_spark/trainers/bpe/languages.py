"""Count a slice's pairs for each language apart, for parity-aware training.

For n tokens, row `language * n + i` of the answer has the i-th token's neighbours in that
language. One last row has `SliceArrays.lengths`.
"""

import numpy as np

from bpe_spark.arrays import I32, I64
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.trainers.bpe.neighbours import pair_of
from bpe_spark.trainers.bpe.runs import run_bounds, run_count, run_key
from bpe_spark.trainers.bpe.slice_kernels import (
    SliceArrays,
    holds_pair,
    runs_of,
    weight_index_at,
)
from bpe_spark.trainers.messages import NeighbourCounts

_ROW, _KEY, _WEIGHT, _FIELDS = range(4)


def counts_by_language(state: SliceArrays, first: int, last: int) -> NeighbourCounts:
    """Return the neighbour counts of the tokens in [first, last), in each language."""
    languages = len(state.language_ends)
    runs = int(state.first_run[last] - state.first_run[first])
    most = min(runs * languages, int(state.blocks[last] - state.blocks[first]))
    most += len(state.lengths)
    cuts = np.zeros(languages * (last - first) + 3, np.int64)
    weights, keys = np.empty(most, np.int64), np.empty(most, np.int32)
    _count(state, first, last, np.empty(_FIELDS * most, np.int64), cuts, weights, keys)
    return NeighbourCounts(cuts[:-1], weights[: cuts[-2]], keys[: cuts[-2]])


def most_entries(state: SliceArrays, tokens: int) -> I64:
    """Return, for each token, the most entries that it can have in an answer."""
    runs, languages = np.diff(state.first_run[: tokens + 1]), len(state.language_ends)
    most: I64 = np.minimum(runs * languages, np.diff(state.blocks[: tokens + 1]))
    return most + languages


@inline
def _write_entry(entries: I64, at: int, row: int, key: int, weight: int) -> int:
    put(entries, at + _ROW, row)
    put(entries, at + _KEY, key)
    put(entries, at + _WEIGHT, weight)
    return at + _FIELDS


@inline
def _write_run_entries(
    state: SliceArrays, owner: int, run: int, row: int, tokens: int, entries: I64, at: int
) -> int:
    """Write an entry for each language that still has the run's pair. Return where they end."""
    key = run_key(runs_of(state), owner, run)
    left, right = pair_of(owner, key)
    start, end = run_bounds(runs_of(state), owner, run)
    language, last_language, weight_index = 0, -1, 0
    for index in range(start, end):
        position = get(state.entries, index)
        if holds_pair(state, position, left, right, get(state.spans, left)):
            while get(state.language_ends, language) <= position:
                language += 1
            if language != last_language:
                at, last_language = (
                    _write_entry(entries, at, language * tokens + row, key, 0),
                    language,
                )
            weight_index = weight_index_at(state, position, weight_index)
            cell = at - _FIELDS + _WEIGHT
            put(entries, cell, get(entries, cell) + get(state.weights, weight_index))
    return at


@inline
def _sort_by_row(entries: I64, end: int, cuts: I64, weights: I64, keys: I32) -> None:
    """Sort the entries into rows by counting. `cuts` must be zeros, with one cell to spare."""
    for at in range(0, end, _FIELDS):
        cell = get(entries, at + _ROW) + 2
        put(cuts, cell, get(cuts, cell) + 1)
    for cell in range(1, len(cuts)):
        put(cuts, cell, get(cuts, cell) + get(cuts, cell - 1))
    for at in range(0, end, _FIELDS):
        cell = get(entries, at + _ROW) + 1
        put(keys, get(cuts, cell), get(entries, at + _KEY))
        put(weights, get(cuts, cell), get(entries, at + _WEIGHT))
        put(cuts, cell, get(cuts, cell) + 1)


@kernel
def _count(
    state: SliceArrays, first: int, last: int, entries: I64, cuts: I64, weights: I64, keys: I32
) -> None:
    at = 0
    for owner in range(first, last):
        for run in range(run_count(runs_of(state), owner)):
            at = _write_run_entries(state, owner, run, owner - first, last - first, entries, at)
    for index in range(len(state.lengths)):
        at = _write_entry(entries, at, len(cuts) - 3, index, get(state.lengths, index))
    _sort_by_row(entries, at, cuts, weights, keys)
