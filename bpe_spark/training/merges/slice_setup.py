"""Give a slice its first symbols and runs. `slice_kernels` says what they look like."""

from bpe_spark.arrays import I32, I64, U8
from bpe_spark.kernels.intrinsics import get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.training.merges.neighbours import key_of
from bpe_spark.training.merges.slice_kernels import SliceArrays, index_token
from bpe_spark.training.symbols import GAP

BYTE_TOKENS = 256
BYTE_KEYS = 2 * BYTE_TOKENS
_LOOKAHEAD = 12


@kernel
def write_symbols(data: U8, offsets: I64, order: I64, byte_ids: I32, symbols: I32) -> None:
    cell = 0
    for row in range(len(order)):
        prefetch(offsets, get(order, min(row + 2 * _LOOKAHEAD, len(order) - 1)))
        prefetch(data, get(offsets, get(order, min(row + _LOOKAHEAD, len(order) - 1))))
        put(symbols, cell, GAP)
        cell += 1
        for position in range(get(offsets, get(order, row)), get(offsets, get(order, row) + 1)):
            put(symbols, cell, get(byte_ids, get(data, position)))
            cell += 1
    put(symbols, cell, GAP)


@inline
def _byte_pair_cell(state: SliceArrays, position: int) -> int:
    """The pair at a position, as `owner * BYTE_KEYS + key`. A GAP makes it negative."""
    left, right = get(state.symbols, position), get(state.symbols, position + 1)
    return max(left, right) * BYTE_KEYS + key_of(left, right) if min(left, right) > GAP else -1


@inline
def _lay_out_byte_runs(state: SliceArrays, cursors: I64) -> None:
    run = cursor = 0
    for owner in range(BYTE_TOKENS):
        for key in range(BYTE_KEYS):
            size = get(cursors, owner * BYTE_KEYS + key)
            put(cursors, owner * BYTE_KEYS + key, cursor)
            if size:
                cursor += size
                put(state.run_keys, run, key)
                put(state.run_ends, run, cursor - get(state.first_position, owner))
                run += 1
        put(state.first_run, owner + 1, run)
        put(state.first_position, owner + 1, cursor)


@kernel
def index_bytes(state: SliceArrays, cursors: I64) -> None:
    """Write the runs of all pairs of bytes by a counting sort, in two passes over the symbols."""
    for position in range(len(state.symbols) - 1):
        cell = _byte_pair_cell(state, position)
        if cell >= 0:
            put(cursors, cell, get(cursors, cell) + 1)
    _lay_out_byte_runs(state, cursors)
    for position in range(len(state.symbols) - 1):
        cell = _byte_pair_cell(state, position)
        if cell >= 0:
            put(state.positions, get(cursors, cell), position)
            put(cursors, cell, get(cursors, cell) + 1)


@kernel
def index_characters(state: SliceArrays, cursors: I64, sums: I64) -> None:
    """Write the runs of an alphabet that is too large for a table of all its pairs.

    The positions are sorted by token into the second third of `positions`, which only merges use.
    Each token is then indexed as if it had just been made.
    """
    symbols, tokens = state.symbols, len(cursors) - 1
    for position in range(len(symbols)):
        put(cursors, get(symbols, position) + 1, get(cursors, get(symbols, position) + 1) + 1)
    start = end = len(symbols)
    for token in range(tokens):
        put(cursors, token, end)
        end += get(cursors, token + 1)
    for position in range(len(symbols)):
        token = get(symbols, position)
        if token != GAP:
            put(state.positions, get(cursors, token), position)
            put(cursors, token, get(cursors, token) + 1)
    for token in range(tokens):
        index_token(state, token, start, get(cursors, token), sums, 0)
        start = get(cursors, token)
