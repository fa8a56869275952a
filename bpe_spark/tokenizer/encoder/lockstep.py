"""Merge many words at once, with one merge of each word in a round.

A word's next merge needs three reads of tables that are too large for the CPU's nearer caches, and
each read depends on the one before. Words are independent, so a round does each read for all of
them, and the waits overlap.

The words' symbols lie in cells, with NO_TOKEN between two words. A merged token takes the cell of
its left part, and `ranks` has the rank of the pair that starts at a cell. `reference.merge_word` is
the plain version.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, U8, U32
from bpe_spark.kernels.intrinsics import LOWEST_LANES, get, lowest_lane, prefetch, put
from bpe_spark.kernels.jit import inline
from bpe_spark.tokenizer.encoder.merge_ranks import (
    NO_RANK,
    NO_TOKEN,
    MergeRanks,
    entry_of,
    merged_token,
    pair_key,
    prefetch_pair,
    rank_at,
)
from bpe_spark.tokenizer.encoder.merging import ByteMerges
from bpe_spark.tokenizer.encoder.whole_tokens import FIRST_LEAD, whole_character

LONGEST_IN_STEP = 255  # a round scans each word whole
_HALF, _LOW_HALF = 32, 0xFFFFFFFF
_KEY, _CELL, _ENTRY, _PAIR_FIELDS = range(4)


class PendingWords(NamedTuple):
    """The words that are being merged together."""

    symbols: I32  # by cell, as are the next three
    ranks: I32
    before: I32
    after: I32
    firsts: I64  # by word: its first cell
    first_pairs: I64  # by word: where it starts to list the pairs that have no rank yet
    spans: I64  # by unfinished word: its length above its first cell
    winners: I64  # likewise: the lowest rank above its cell
    pairs: I64  # for each pair to rank: its key, its cell, and its entry in the table


def new_pending_words(words: int) -> PendingWords:
    """Allocate room for this many words. Pages that are never written take no memory."""
    cells = words * (LONGEST_IN_STEP + 1) + LOWEST_LANES
    symbols, ranks, before, after = (np.empty(cells, np.int32) for _ in range(4))
    firsts, first_pairs, spans, winners = np.zeros((4, words + 1), np.int64)
    symbols[0], firsts[0] = NO_TOKEN, 1
    pairs = np.empty(_PAIR_FIELDS * cells, np.int64)
    return PendingWords(symbols, ranks, before, after, firsts, first_pairs, spans, winners, pairs)


@inline
def _list_pair(table: MergeRanks, pairs: I64, pair: int, cell: int, left: int, right: int) -> None:
    """Queue the pair at `cell` to be ranked, and start fetching its bucket."""
    put(pairs, _PAIR_FIELDS * pair + _KEY, pair_key(left, right))
    put(pairs, _PAIR_FIELDS * pair + _CELL, cell)
    prefetch_pair(table, pair_key(left, right))


@inline
def _spell_bytes(
    table: MergeRanks, state: PendingWords, cell: int, data: U8, start: int, end: int
) -> tuple[int, int]:
    """Write symbols and ranks up to a UTF-8 lead byte. Return the next cell and position."""
    while start < end and get(data, start) < FIRST_LEAD:
        byte = get(data, start)
        put(state.symbols, cell, get(table.byte_ids, byte))
        put(state.ranks, cell, get(table.byte_ranks, byte << 8 | get(data, start + 1)))
        cell, start = cell + 1, start + 1
    return cell, start


@inline
def enter_word(
    merges: ByteMerges, state: PendingWords, word: int, data: U8, start: int, end: int
) -> None:
    """Add `data[start:end]` as word number `word`. Words must be added in order, from 0."""
    table, first, pair = merges.table, get(state.firsts, word), get(state.first_pairs, word)
    cell, position = _spell_bytes(table, state, first, data, start, end)
    while position < end:
        symbol, after = NO_TOKEN, 0
        if get(data, position) >= FIRST_LEAD:
            symbol, after = whole_character(merges.characters, data, start, position, end)
        if symbol == NO_TOKEN:
            symbol, after = get(table.byte_ids, get(data, position)), position + 1
        put(state.symbols, cell, symbol)
        _list_pair(table, state.pairs, pair, cell - 1, get(state.symbols, cell - 1), symbol)
        cell, position, pair = cell + 1, after, pair + 1
    put(state.ranks, cell - 1, NO_RANK)
    put(state.symbols, cell, NO_TOKEN)
    put(state.firsts, word + 1, cell + 1)
    put(state.first_pairs, word + 1, pair)
    put(state.spans, word, cell - first << _HALF | first)


@inline
def _lowest_pair(ranks: I32, cell: int, length: int) -> int:
    """Return a word's next merge: the lowest rank, packed above its cell."""
    winner = NO_RANK << _HALF
    while length > 0:
        lowest = lowest_lane(ranks, cell, length)
        winner = min(winner, lowest // LOWEST_LANES << _HALF | cell + (lowest & LOWEST_LANES - 1))
        cell, length = cell + LOWEST_LANES, length - LOWEST_LANES
    return winner


@inline
def _find_winners(table: MergeRanks, state: PendingWords, words: int) -> int:
    """Find each word's next merge. Keep the words that have one, and return their number."""
    for word in range(words):
        span = get(state.spans, word)
        put(state.winners, word, _lowest_pair(state.ranks, span & _LOW_HALF, span >> _HALF))
    kept = 0
    for word in range(words):
        winner = get(state.winners, word)
        goes_on = winner >> _HALF != NO_RANK
        prefetch(table.merged_ids, (winner >> _HALF) * goes_on)
        put(state.spans, kept, get(state.spans, word))
        put(state.winners, kept, winner)
        kept += goes_on
    return kept


@inline
def _merge_winners(table: MergeRanks, state: PendingWords, words: int) -> None:
    """Apply each word's next merge, and queue the two new pairs to be ranked."""
    symbols, pairs = state.symbols, state.pairs
    for word in range(words):
        rank, cell = get(state.winners, word) >> _HALF, get(state.winners, word) & _LOW_HALF
        before, gone = get(state.before, cell), get(state.after, cell)
        after = get(state.after, gone)
        merged = merged_token(table, rank, get(symbols, cell), get(symbols, gone))
        _list_pair(table, pairs, 2 * word, before, get(symbols, before), merged)
        _list_pair(table, pairs, 2 * word + 1, cell, merged, get(symbols, after))
        put(symbols, cell, merged)
        put(state.ranks, gone, NO_RANK)
        put(state.after, cell, after)
        put(state.before, after, cell)


@inline
def _rank_pairs(table: MergeRanks, state: PendingWords, count: int) -> None:
    """Look up the ranks of the queued pairs, in two passes so that the reads overlap."""
    pairs = state.pairs
    for pair in range(0, _PAIR_FIELDS * count, _PAIR_FIELDS):
        entry = entry_of(table, get(pairs, pair + _KEY))
        prefetch(table.entries, entry)
        put(pairs, pair + _ENTRY, entry)
    for pair in range(0, _PAIR_FIELDS * count, _PAIR_FIELDS):
        rank = rank_at(table, get(pairs, pair + _ENTRY), get(pairs, pair + _KEY))
        put(state.ranks, get(pairs, pair + _CELL), rank)


@inline
def merge_together(table: MergeRanks, state: PendingWords, words: int) -> None:
    """Merge the entered words until none has a merge left."""
    for cell in range(get(state.firsts, words)):
        put(state.before, cell, cell - 1)
        put(state.after, cell, cell + 1)
    unranked = get(state.first_pairs, words)
    while words:
        _rank_pairs(table, state, unranked)
        words = _find_winners(table, state, words)
        _merge_winners(table, state, words)
        unranked = 2 * words


@inline
def read_tokens(state: PendingWords, word: int, ids: U32) -> int:
    """Write a merged word's tokens from `ids[0]` on. Return how many, or 0 if a byte has none."""
    cell, end, count = get(state.firsts, word), get(state.firsts, word + 1) - 1, 0
    while get(state.symbols, cell) != NO_TOKEN:
        put(ids, count, get(state.symbols, cell))
        cell, count = get(state.after, cell), count + 1
    return count if cell == end else 0
