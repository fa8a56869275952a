"""The driver's pair counts: a hash table for updates, and a lazy heap for the winners.

A pair is `left << 32 | right`, so that the smaller one wins a tie. `table` and `heap` both hold
(pair, count) in adjacent int64; an empty entry's pair is EMPTY. Once a pair exists its count only
falls, so the heap may overstate it, and is corrected when it comes to the top.

Pairs that rank below the floor are not kept. Every pair that ranks at or above it is.
"""

from typing import NamedTuple

from bpe_spark.arrays import I32, I64
from bpe_spark.kernels.intrinsics import fold_multiply, get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel, subroutine
from bpe_spark.trainers.bpe.neighbours import LEFT, RIGHT_BITS, pair_of, sum_slices

EMPTY = -1
# The cells of `registers`.
TABLE_SIZE, ROOM, HEAP_SIZE, FLOOR_PAIR, FLOOR_COUNT, MAX_SPAN, ROUND_NUMBER, REGISTERS = range(8)
_MIX = 0x2545F4914F6CDD1D
_LOOKAHEAD = 16


class PairArrays(NamedTuple):
    """All the state of a `CountTable`, as kernels take it."""

    table: I64
    heap: I64
    registers: I64
    spans: I64  # each token's length in bytes
    sums: I64  # by neighbour key, across slices; zero between tokens
    touched: I32  # the keys in use in `sums`
    last_round: I32  # for each token, the last round with it on the left, and on the right


@inline
def _ranks_before(pair: int, count: int, other_pair: int, other_count: int) -> bool:
    return (count > other_count) | ((count == other_count) & (pair < other_pair))


@inline
def _below_floor(state: PairArrays, pair: int, count: int) -> bool:
    registers = state.registers
    return _ranks_before(get(registers, FLOOR_PAIR), get(registers, FLOOR_COUNT), pair, count)


@inline
def _home(table: I64, pair: int) -> int:
    return fold_multiply(pair, _MIX) & (len(table) - 2)


@inline
def _entry(table: I64, pair: int) -> int:
    """Return the pair's entry in the hash table, or the empty entry where it belongs."""
    entry = _home(table, pair)
    while (get(table, entry) != pair) & (get(table, entry) != EMPTY):
        entry = (entry + 2) & (len(table) - 1)
    return entry


@inline
def _place(entries: I64, cell: int, pair: int, count: int) -> None:
    put(entries, cell, pair)
    put(entries, cell + 1, count)


@inline
def _sift_up(heap: I64, node: int, pair: int, count: int) -> None:
    while node:
        parent = (node - 1) >> 1
        if not _ranks_before(pair, count, get(heap, 2 * parent), get(heap, 2 * parent + 1)):
            break
        _place(heap, 2 * node, get(heap, 2 * parent), get(heap, 2 * parent + 1))
        node = parent
    _place(heap, 2 * node, pair, count)


@inline
def _push(state: PairArrays, pair: int, count: int) -> None:
    size = get(state.registers, HEAP_SIZE)
    put(state.registers, HEAP_SIZE, size + 1)
    _sift_up(state.heap, size, pair, count)


@subroutine
def _replace_top(heap: I64, size: int, pair: int, count: int) -> None:
    """Replace the heap's top with this pair.

    The hole first sinks to a leaf, which takes no unpredictable branch, and the pair rises from
    there.
    """
    node = 0
    while 2 * node + 1 < size:
        first, second = 4 * node + 2, 2 * min(2 * node + 2, size - 1)
        prefetch(heap, 4 * first + 6)
        prefetch(heap, 4 * first + 14)
        child = first + 2 * _ranks_before(
            get(heap, second), get(heap, second + 1), get(heap, first), get(heap, first + 1)
        )
        _place(heap, 2 * node, get(heap, child), get(heap, child + 1))
        node = child >> 1
    _sift_up(heap, node, pair, count)


@inline
def _pop(state: PairArrays) -> None:
    size = get(state.registers, HEAP_SIZE) - 1
    put(state.registers, HEAP_SIZE, size)
    _replace_top(state.heap, size, get(state.heap, 2 * size), get(state.heap, 2 * size + 1))


@inline
def _settle_top(state: PairArrays) -> bool:
    """Correct stale counts until the heap's top is right. Return whether the heap has a top."""
    while get(state.registers, HEAP_SIZE):
        pair = get(state.heap, 0)
        count = get(state.table, _entry(state.table, pair) + 1)
        if count == get(state.heap, 1):
            return True
        if _below_floor(state, pair, count):
            _pop(state)
        else:
            _replace_top(state.heap, get(state.registers, HEAP_SIZE), pair, count)
    return False


@kernel
def pop_winners(state: PairArrays, winners: I64, limit: int) -> int:
    """Take winners, as (pair, count), up to the first that an earlier one could change."""
    number = get(state.registers, ROUND_NUMBER) + 1
    put(state.registers, ROUND_NUMBER, number)
    taken = 0
    while taken < limit and _settle_top(state):
        pair = get(state.heap, 0)
        left, right = pair >> 32, pair & RIGHT_BITS
        as_left, as_right = get(state.last_round, 2 * right), get(state.last_round, 2 * left + 1)
        if as_left == number or as_right == number:
            break
        _place(winners, 2 * taken, pair, get(state.heap, 1))
        _pop(state)
        taken += 1
        if left == right:  # merging aaaa makes (aa, aa), which may outrank whatever comes next
            break
        put(state.last_round, 2 * left, number)
        put(state.last_round, 2 * right + 1, number)
    return taken


@kernel
def pop_ties(state: PairArrays, winners: I64, least: int) -> int:
    """Fill `winners` with pairs that have the highest count, if it is at least `least`."""
    taken = 0
    while 2 * taken < len(winners) and _settle_top(state) and get(state.heap, 1) >= least:
        least = get(state.heap, 1)
        _place(winners, 2 * taken, get(state.heap, 0), least)
        _pop(state)
        taken += 1
    return taken


@kernel
def confirm(state: PairArrays, pair: int, count: int) -> bool:
    """Return whether a popped pair still has this count. If not, push it back on the heap."""
    present = get(state.table, _entry(state.table, pair) + 1)
    if present != count and not _below_floor(state, pair, present):
        _push(state, pair, present)
    return present == count


@subroutine
def _insert(state: PairArrays, pair: int, count: int) -> None:
    entry = _entry(state.table, pair)
    put(state.registers, TABLE_SIZE, get(state.registers, TABLE_SIZE) + 1)
    _place(state.table, entry, pair, count)
    _push(state, pair, count)


@kernel
def insert_pairs(state: PairArrays, entries: I64) -> None:
    for cell in range(0, len(entries), 2):
        ahead = get(entries, min(cell + 2 * _LOOKAHEAD, len(entries) - 2))
        prefetch(state.table, _home(state.table, ahead))
        _insert(state, get(entries, cell), get(entries, cell + 1))


@kernel
def push_back(state: PairArrays, entries: I64) -> None:
    for cell in range(0, len(entries), 2):
        _push(state, get(entries, cell), get(entries, cell + 1))


@inline
def _displaced_pair(token: int, left: int, right: int, key: int) -> int:
    """Return the pair that stood where the new token now meets this neighbour."""
    neighbour = left if key >> 1 == token else key >> 1
    return neighbour << 32 | left if key & 1 == LEFT else right << 32 | neighbour


@inline
def _subtract_displaced(state: PairArrays, token: int, left: int, right: int, keys: int) -> None:
    table = state.table
    for index in range(-min(_LOOKAHEAD, keys), keys):
        ahead = get(state.touched, min(index + min(_LOOKAHEAD, keys), keys - 1))
        prefetch(table, _home(table, _displaced_pair(token, left, right, ahead)))
        if index >= 0:
            key = get(state.touched, index)
            entry = _entry(table, _displaced_pair(token, left, right, key))
            weight = get(state.sums, key) if get(table, entry) != EMPTY else 0
            put(table, entry + 1, get(table, entry + 1) - weight)
    put(table, _entry(table, left << 32 | right) + 1, 0)


@inline
def _insert_owned(state: PairArrays, token: int, keys: int) -> None:
    """Insert the token's pairs from `sums`, unless they are too rare or too long."""
    for index in range(keys):
        key = get(state.touched, index)
        count = get(state.sums, key)
        put(state.sums, key, 0)
        left, right = pair_of(token, key)
        if not _below_floor(state, left << 32 | right, count):
            span = get(state.spans, left) + get(state.spans, right)
            if span <= get(state.registers, MAX_SPAN):
                _insert(state, left << 32 | right, count)


@kernel
def absorb(
    state: PairArrays, cuts: I64, weights: I64, keys: I32, pairs: I32, first: int, row: int, at: int
) -> int:
    """Take in the neighbour counts of token `first + at` and on, while the table has room.

    `pairs` are the merges that made these tokens just now, or empty in a recount. Return the index
    of the first token not taken in.
    """
    while at < row - 1 and get(state.registers, TABLE_SIZE) <= get(state.registers, ROOM):
        token = first + at
        touched = sum_slices(state.sums, state.touched, cuts, weights, keys, at, row)
        if len(pairs):
            left, right = get(pairs, 2 * at), get(pairs, 2 * at + 1)
            put(state.spans, token, get(state.spans, left) + get(state.spans, right))
            _subtract_displaced(state, token, left, right, touched)
        _insert_owned(state, token, touched)
        at += 1
    return at
