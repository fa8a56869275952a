"""Apply merges to a slice of the word table, at the cost of their occurrences alone.

`symbols` has a cell per base symbol and a GAP around each word. A token's ID stands in its first
and last cell, so both of its neighbours are one step away. Heavy words come first, so a position's
weight follows from a short table of where each weight ends.

A pair is *owned* by its newer token, because all its occurrences arise when that token is made.
Each token therefore writes, once, a *run* of positions for each neighbour that it has:

    first_run[token]  ->  run_keys   2 * neighbour + side, for each run
                          run_ends   where the run ends, counted from first_position[token]
                          positions  where each occurrence of the pair starts, ascending

Runs are never updated: a position is checked against `symbols` when it is used. The weights of a
new token's runs are also all that the driver needs in order to update its counts.
"""

from typing import NamedTuple

from bpe_spark.arrays import I32, I64, U32
from bpe_spark.kernels.intrinsics import get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.training.merges.neighbours import LEFT, RIGHT, key_of, pair_of
from bpe_spark.training.symbols import GAP

WEIGHT_PAGE_BITS = 8
_LOOKAHEAD = 12


class SliceArrays(NamedTuple):
    symbols: I32
    spans: I64  # each token's length in cells
    weights: I64  # the distinct weights, descending
    weight_ends: I64
    page_weights: I32  # the index of the weight at the start of each page of positions
    positions: U32
    first_position: I64
    run_keys: I32
    run_ends: U32
    first_run: I64
    scratch: I64  # for each key, occurrences and weight; zero between merges
    # These are empty unless the words come by language, for parity.
    language_ends: I64  # the cell at which each one ends
    lengths: I64  # each language's text in tokens, and then each one's in base symbols


@inline
def weight_index_at(state: SliceArrays, position: int, at_least: int) -> int:
    index = max(at_least, get(state.page_weights, position >> WEIGHT_PAGE_BITS))
    while get(state.weight_ends, index) <= position:
        index += 1
    return index


@inline
def _look_ahead(state: SliceArrays, index: int, end: int) -> int:
    """The position at `index`, with the cell of a later one on its way to the cache."""
    prefetch(state.symbols, get(state.positions, min(index + _LOOKAHEAD, end - 1)))
    return get(state.positions, index)


@inline
def holds_pair(state: SliceArrays, position: int, left: int, right: int, left_span: int) -> bool:
    symbols = state.symbols
    return get(symbols, position) == left and get(symbols, position + left_span) == right


@inline
def run_bounds(state: SliceArrays, owner: int, run: int) -> tuple[int, int]:
    base = get(state.first_position, owner)
    start = get(state.run_ends, run - 1) if run > get(state.first_run, owner) else 0
    return base + start, base + get(state.run_ends, run)


@inline
def _find_run(state: SliceArrays, left: int, right: int) -> tuple[int, int]:
    owner, key = max(left, right), key_of(left, right)
    for run in range(get(state.first_run, owner), get(state.first_run, owner + 1)):
        if get(state.run_keys, run) == key:
            return run_bounds(state, owner, run)
    return 0, 0


@inline
def _rewrite(state: SliceArrays, left: int, right: int, token: int, start: int, end: int) -> int:
    """Merge the run's live occurrences, and keep just those in it. Return its new end."""
    left_span, span = get(state.spans, left), get(state.spans, token)
    kept = start
    for index in range(start, end):
        position = _look_ahead(state, index, end)
        if holds_pair(state, position, left, right, left_span):
            put(state.symbols, position + left_span - 1, GAP)
            put(state.symbols, position + left_span, GAP)
            put(state.symbols, position, token)
            put(state.symbols, position + span - 1, token)
            put(state.positions, kept, position)
            kept += 1
    return kept


@inline
def _shorten_languages(state: SliceArrays, start: int, end: int) -> None:
    language = weight_index = 0
    for index in range(start, end):
        position = get(state.positions, index)
        while get(state.language_ends, language) <= position:
            language += 1
        weight_index = weight_index_at(state, position, weight_index)
        weight = get(state.weights, weight_index)
        put(state.lengths, language, get(state.lengths, language) - weight)


@inline
def _count_neighbour(state: SliceArrays, key: int, weight: int, next_run: int) -> int:
    occurrences = get(state.scratch, 2 * key)
    put(state.scratch, 2 * key, occurrences + 1)
    put(state.scratch, 2 * key + 1, get(state.scratch, 2 * key + 1) + weight)
    put(state.run_keys, next_run, key)
    return next_run + (occurrences == 0)


@inline
def _count_neighbours(state: SliceArrays, token: int, start: int, end: int) -> None:
    """List the token's runs, with their sizes and weights in `scratch`."""
    span, next_run, weight_index = get(state.spans, token), get(state.first_run, token), 0
    for index in range(start, end):
        position = _look_ahead(state, index, end)
        weight_index = weight_index_at(state, position, weight_index)
        weight = get(state.weights, weight_index)
        before, after = get(state.symbols, position - 1), get(state.symbols, position + span)
        if GAP < before < token:
            next_run = _count_neighbour(state, 2 * before + LEFT, weight, next_run)
        if GAP < after <= token:
            next_run = _count_neighbour(state, 2 * after + RIGHT, weight, next_run)
    put(state.first_run, token + 1, next_run)


@inline
def _lay_out_runs(state: SliceArrays, token: int) -> None:
    """Turn each run's size in `scratch` into the place where it starts."""
    base = cursor = get(state.first_position, token)
    for run in range(get(state.first_run, token), get(state.first_run, token + 1)):
        cell = 2 * get(state.run_keys, run)
        size = get(state.scratch, cell)
        put(state.scratch, cell, cursor)
        cursor += size
        put(state.run_ends, run, cursor - base)
    put(state.first_position, token + 1, cursor)


@inline
def _append(state: SliceArrays, key: int, position: int) -> None:
    cursor = get(state.scratch, 2 * key)
    put(state.positions, cursor, position)
    put(state.scratch, 2 * key, cursor + 1)


@inline
def _fill_runs(state: SliceArrays, token: int, start: int, end: int) -> None:
    span = get(state.spans, token)
    for index in range(start, end):
        position = _look_ahead(state, index, end)
        before, after = get(state.symbols, position - 1), get(state.symbols, position + span)
        if GAP < before < token:
            _append(state, 2 * before + LEFT, position - get(state.spans, before))
        if GAP < after <= token:
            _append(state, 2 * after + RIGHT, position)


@inline
def index_token(state: SliceArrays, token: int, start: int, end: int, sums: I64, at: int) -> int:
    """Write the runs of the token at `positions[start:end]`, and their weights from `sums[at]`."""
    _count_neighbours(state, token, start, end)
    _lay_out_runs(state, token)
    _fill_runs(state, token, start, end)
    for run in range(get(state.first_run, token), get(state.first_run, token + 1)):
        cell = 2 * get(state.run_keys, run)
        put(sums, at, get(state.scratch, cell + 1))
        put(state.scratch, cell, 0)
        put(state.scratch, cell + 1, 0)
        at += 1
    return at


@kernel
def weigh_tokens(state: SliceArrays, counts: I64) -> None:
    position = weight_index = 0
    while position < len(state.symbols):
        token = get(state.symbols, position)
        if token == GAP:
            position += 1
            continue
        weight_index = weight_index_at(state, position, weight_index)
        put(counts, token, get(counts, token) + get(state.weights, weight_index))
        position += get(state.spans, token)


@kernel
def apply_merges(state: SliceArrays, pairs: I32, token: int, sums: I64) -> tuple[int, int]:
    """Make tokens from `token` on while `sums` has room. Return how many, and how many sums."""
    merge = written = 0
    while 2 * merge < len(pairs) and written + 2 * token + 2 <= len(sums):
        left, right = get(pairs, 2 * merge), get(pairs, 2 * merge + 1)
        put(state.spans, token, get(state.spans, left) + get(state.spans, right))
        start, end = _find_run(state, left, right)
        end = _rewrite(state, left, right, token, start, end)
        if len(state.language_ends):
            _shorten_languages(state, start, end)
        written = index_token(state, token, start, end, sums, written)
        merge, token = merge + 1, token + 1
    return merge, written


@inline
def _run_weight(state: SliceArrays, owner: int, run: int) -> int:
    left, right = pair_of(owner, get(state.run_keys, run))
    start, end = run_bounds(state, owner, run)
    total = weight_index = 0
    for index in range(start, end):
        position = _look_ahead(state, index, get(state.first_position, owner + 1))
        if holds_pair(state, position, left, right, get(state.spans, left)):
            weight_index = weight_index_at(state, position, weight_index)
            total += get(state.weights, weight_index)
    return total


@kernel
def recount(state: SliceArrays, first: int, last: int, sums: I64) -> None:
    """The present weight of each run that the tokens in [first, last) own."""
    for owner in range(first, last):
        for run in range(get(state.first_run, owner), get(state.first_run, owner + 1)):
            put(sums, run - get(state.first_run, first), _run_weight(state, owner, run))
