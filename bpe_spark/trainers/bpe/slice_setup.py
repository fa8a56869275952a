"""Write a new slice's words into its cells, and index their pairs of base symbols."""

from bpe_spark.arrays import I32, I64, U8, U32
from bpe_spark.kernels.intrinsics import get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.trainers.bpe.cells import FIRST_WIDE, Cells, token_from, write_token
from bpe_spark.trainers.bpe.neighbours import key_of
from bpe_spark.trainers.bpe.runs import lay_out_block
from bpe_spark.trainers.bpe.slice_kernels import SliceArrays, index_token, runs_of
from bpe_spark.trainers.messages import GAP

BYTE_TOKENS = 256
BYTE_KEYS = 2 * BYTE_TOKENS
_LOOKAHEAD = 12


@kernel
def write_bytes(data: U8, offsets: I64, order: I64, byte_ids: I32, cells: Cells) -> None:
    """Write the words' bytes into `cells` in this order. `cells` must be all gaps."""
    cell = 0
    for row in range(len(order)):
        prefetch(offsets, get(order, min(row + 2 * _LOOKAHEAD, len(order) - 1)))
        prefetch(data, get(offsets, get(order, min(row + _LOOKAHEAD, len(order) - 1))))
        cell += 1
        for position in range(get(offsets, get(order, row)), get(offsets, get(order, row) + 1)):
            write_token(cells, cell, 1, get(byte_ids, get(data, position)))
            cell += 1


@kernel
def write_symbols(symbols: I32, word_ends: I64, cells: Cells) -> None:
    """Write the symbols into `cells`, and turn `word_ends` from symbol indexes into cells."""
    cell = word = 0
    for place in range(len(symbols)):
        if word < len(word_ends) and get(word_ends, word) == place:
            put(word_ends, word, cell)
            word += 1
        span = 1 + (get(symbols, place) >= FIRST_WIDE)
        write_token(cells, cell, span, get(symbols, place))
        cell += span


@inline
def _byte_pair(cells: Cells, position: int) -> int:
    """Return the pair at a position as `owner * BYTE_KEYS + key`, or -1 beside a GAP."""
    left, right = token_from(cells, position), token_from(cells, position + 1)
    return max(left, right) * BYTE_KEYS + key_of(left, right) if min(left, right) > GAP else -1


@inline
def _lay_out_byte_block(state: SliceArrays, owner: int, sizes: I64) -> None:
    count = 0
    for key in range(BYTE_KEYS):
        put(state.entries, get(state.blocks, owner) + count, key)
        count += get(sizes, key) > 0
    lay_out_block(runs_of(state), owner, count, sizes, 1)


@kernel
def index_bytes(state: SliceArrays, cursors: I64) -> None:
    """Write the runs of all pairs of bytes by a counting sort, in two passes over the cells."""
    for position in range(len(state.cells) - 1):
        pair = _byte_pair(state.cells, position)
        if pair >= 0:
            put(cursors, pair, get(cursors, pair) + 1)
    for owner in range(BYTE_TOKENS):
        _lay_out_byte_block(state, owner, cursors[owner * BYTE_KEYS :])
    for position in range(len(state.cells) - 1):
        pair = _byte_pair(state.cells, position)
        if pair >= 0:
            put(state.entries, get(cursors, pair), position)
            put(cursors, pair, get(cursors, pair) + 1)


@inline
def _next_symbol(state: SliceArrays, position: int) -> tuple[int, int]:
    token = token_from(state.cells, position)
    return token, position + 1 + (token >= FIRST_WIDE)


@kernel
def index_symbols(state: SliceArrays, cursors: I64, by_token: U32, sums: I64) -> None:
    """Write the runs of an alphabet that is too large for a table of all its pairs.

    The positions are sorted by token, and each token is then indexed as if it had just been made.
    """
    position = end = 0
    while position < len(state.cells):
        token, position = _next_symbol(state, position)
        put(cursors, token + 1, get(cursors, token + 1) + 1)
    for token in range(len(cursors) - 1):
        put(cursors, token, end)
        end += get(cursors, token + 1)
    position = start = 0
    while position < len(state.cells):
        token, after = _next_symbol(state, position)
        if token != GAP:
            put(by_token, get(cursors, token), position)
            put(cursors, token, get(cursors, token) + 1)
        position = after
    for token in range(len(cursors) - 1):
        index_token(state, token, by_token[start : get(cursors, token)], sums, 0)
        start = get(cursors, token)
