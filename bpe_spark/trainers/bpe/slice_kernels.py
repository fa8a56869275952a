"""Apply merges to a slice of the word table, at the cost of their occurrences alone.

`cells` and `runs` say how the words and their pairs are kept. Heavy words come first, so a
position's weight follows from a short table of where each weight ends. The weights of a new
token's runs are all that the driver needs in order to update its counts.
"""

from typing import NamedTuple

from bpe_spark.arrays import I32, I64, U32
from bpe_spark.kernels.intrinsics import get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.trainers.bpe.cells import (
    Cells,
    erase_boundary,
    still_starts,
    token_before,
    token_from,
    write_token,
)
from bpe_spark.trainers.bpe.neighbours import LEFT, RIGHT, pair_of
from bpe_spark.trainers.bpe.runs import (
    Runs,
    drop_spent,
    find_run,
    lay_out_block,
    mark_spent,
    run_bounds,
    run_count,
    run_key,
)
from bpe_spark.trainers.messages import GAP

WEIGHT_PAGE_BITS = 8
_LOOKAHEAD = 16
_SIZE, _WEIGHT, STATS_FIELDS = range(3)
# The index may grow by an entry for this many cells before its spent runs are dropped again.
_SLACK_SHARE = 16


class SliceArrays(NamedTuple):
    """All the state of a slice, as kernels take it."""

    cells: Cells
    spans: I64  # each token's length in cells
    weights: I64  # the distinct weights, descending
    weight_ends: I64
    page_weights: I32  # the index of the weight at the start of each page of positions
    entries: U32  # this and the next two are the `Runs`
    blocks: I64
    first_run: I64
    index_limit: I64  # one value: the size at which spent runs are dropped
    run_stats: I64  # for each key, its run's size and weight; zero between merges
    # These are empty unless the words come by language, for parity.
    language_ends: I64  # the cell at which each one ends
    lengths: I64  # each language's text in tokens, and then each one's in base symbols


@inline
def runs_of(state: SliceArrays) -> Runs:
    return Runs(state.entries, state.blocks, state.first_run)


@inline
def weight_index_at(state: SliceArrays, position: int, at_least: int) -> int:
    """Return the index in `weights` of the word at a position, known to be `at_least`."""
    if position < get(state.weight_ends, at_least):
        return at_least
    index = get(state.page_weights, position >> WEIGHT_PAGE_BITS)
    while get(state.weight_ends, index) <= position:
        index += 1
    return index


@inline
def _look_ahead(cells: Cells, positions: U32, index: int, end: int) -> int:
    """Return the position at `index`, and prefetch the cell of a later one."""
    prefetch(cells, get(positions, min(index + _LOOKAHEAD, end - 1)))
    return get(positions, index)


@inline
def holds_pair(state: SliceArrays, position: int, left: int, right: int, left_span: int) -> bool:
    """Return whether the pair still stands at this position."""
    cells = state.cells
    return still_starts(cells, position, left) and still_starts(cells, position + left_span, right)


@inline
def _rewrite(state: SliceArrays, left: int, right: int, token: int, start: int, end: int) -> int:
    """Merge the run's live occurrences, and keep just those in it. Return its new end."""
    left_span, span = get(state.spans, left), get(state.spans, token)
    kept = start
    for index in range(start, end):
        position = _look_ahead(state.cells, state.entries, index, end)
        if holds_pair(state, position, left, right, left_span):
            erase_boundary(state.cells, position + left_span)
            write_token(state.cells, position, span, token)
            put(state.entries, kept, position)
            kept += 1
    return kept


@inline
def _shorten_languages(state: SliceArrays, start: int, end: int) -> None:
    """Subtract the merged occurrences from the lengths of their languages."""
    language = weight_index = 0
    for index in range(start, end):
        position = get(state.entries, index)
        while get(state.language_ends, language) <= position:
            language += 1
        weight_index = weight_index_at(state, position, weight_index)
        weight = get(state.weights, weight_index)
        put(state.lengths, language, get(state.lengths, language) - weight)


@inline
def _count_neighbour(state: SliceArrays, key: int, weight: int, next_key: int) -> int:
    stats = STATS_FIELDS * key
    size = get(state.run_stats, stats + _SIZE)
    put(state.run_stats, stats + _SIZE, size + 1)
    put(state.run_stats, stats + _WEIGHT, get(state.run_stats, stats + _WEIGHT) + weight)
    put(state.entries, next_key, key)
    return next_key + (size == 0)


@inline
def _count_neighbours(state: SliceArrays, token: int, positions: U32) -> int:
    """Write the keys of the token's runs, and sum their sizes and weights. Return how many."""
    span, next_key, weight_index = get(state.spans, token), get(state.blocks, token), 0
    for index in range(len(positions)):
        position = _look_ahead(state.cells, positions, index, len(positions))
        weight_index = weight_index_at(state, position, weight_index)
        weight = get(state.weights, weight_index)
        before = token_before(state.cells, position)
        after = token_from(state.cells, position + span)
        if GAP < before < token:
            next_key = _count_neighbour(state, 2 * before + LEFT, weight, next_key)
        if GAP < after <= token:
            next_key = _count_neighbour(state, 2 * after + RIGHT, weight, next_key)
    return next_key - get(state.blocks, token)


@inline
def _append(state: SliceArrays, key: int, position: int) -> None:
    """Add a position to a run. `lay_out_block` has turned the run's size into a cursor."""
    cursor = get(state.run_stats, STATS_FIELDS * key + _SIZE)
    put(state.entries, cursor, position)
    put(state.run_stats, STATS_FIELDS * key + _SIZE, cursor + 1)


@inline
def _fill_runs(state: SliceArrays, token: int, positions: U32) -> None:
    span = get(state.spans, token)
    for index in range(len(positions)):
        position = _look_ahead(state.cells, positions, index, len(positions))
        before = token_before(state.cells, position)
        after = token_from(state.cells, position + span)
        if GAP < before < token:
            _append(state, 2 * before + LEFT, position - get(state.spans, before))
        if GAP < after <= token:
            _append(state, 2 * after + RIGHT, position)


@inline
def index_token(state: SliceArrays, token: int, positions: U32, sums: I64, at: int) -> int:
    """Write the runs of the token at these positions, and their weights from `sums[at]` on."""
    runs, count = runs_of(state), _count_neighbours(state, token, positions)
    lay_out_block(runs, token, count, state.run_stats, STATS_FIELDS)
    _fill_runs(state, token, positions)
    for run in range(count):
        stats = STATS_FIELDS * run_key(runs, token, run)
        put(sums, at + run, get(state.run_stats, stats + _WEIGHT))
        put(state.run_stats, stats + _SIZE, 0)
        put(state.run_stats, stats + _WEIGHT, 0)
    return at + count


@inline
def _keep_index_small(state: SliceArrays, tokens: int) -> None:
    limit = get(state.index_limit, 0)
    if get(state.blocks, tokens) > limit:
        drop_spent(runs_of(state), tokens)
        slack = len(state.cells) // _SLACK_SHARE
        put(state.index_limit, 0, max(limit, get(state.blocks, tokens) + slack))


@kernel
def weigh_tokens(state: SliceArrays, counts: I64) -> None:
    """Add each token's weighted occurrences to `counts`."""
    position = weight_index = 0
    while position < len(state.cells):
        token = token_from(state.cells, position)
        if token == GAP:
            position += 1
            continue
        weight_index = weight_index_at(state, position, weight_index)
        put(counts, token, get(counts, token) + get(state.weights, weight_index))
        position += get(state.spans, token)


@kernel
def apply_merges(state: SliceArrays, pairs: I32, token: int, sums: I64) -> tuple[int, int]:
    """Merge the pairs into the tokens from `token` on, for as long as there is room.

    The weights of the new tokens' runs go into `sums`. Return how many merges were applied, and how
    many weights were written.
    """
    runs, merge, written = runs_of(state), 0, 0
    while 2 * merge < len(pairs) and written + 2 * token + 2 <= len(sums):
        left, right = get(pairs, 2 * merge), get(pairs, 2 * merge + 1)
        put(state.spans, token, get(state.spans, left) + get(state.spans, right))
        _keep_index_small(state, token)
        start, end = find_run(runs, left, right)
        most_runs = 2 * min(end - start, token + 1)
        if get(state.blocks, token) + 2 * (end - start) + 2 * most_runs >= len(state.entries):
            break
        live_end = _rewrite(state, left, right, token, start, end)
        if len(state.language_ends):
            _shorten_languages(state, start, live_end)
        written = index_token(state, token, state.entries[start:live_end], sums, written)
        mark_spent(runs, start, end)
        merge, token = merge + 1, token + 1
    return merge, written


@inline
def _run_weight(state: SliceArrays, owner: int, run: int) -> int:
    left, right = pair_of(owner, run_key(runs_of(state), owner, run))
    start, end = run_bounds(runs_of(state), owner, run)
    total = weight_index = 0
    for index in range(start, end):
        position = _look_ahead(state.cells, state.entries, index, get(state.blocks, owner + 1))
        if holds_pair(state, position, left, right, get(state.spans, left)):
            weight_index = weight_index_at(state, position, weight_index)
            total += get(state.weights, weight_index)
    return total


@kernel
def recount(state: SliceArrays, first: int, last: int, sums: I64) -> None:
    """Write into `sums` the present weight of each run that the tokens in [first, last) own."""
    for owner in range(first, last):
        listed = get(state.first_run, owner) - get(state.first_run, first)
        for run in range(run_count(runs_of(state), owner)):
            put(sums, listed + run, _run_weight(state, owner, run))
