"""Merge the symbols of one word into tokens: always the pair of lowest rank, the leftmost first.

The word's symbols stay in their places, from 1 on, with NO_TOKEN on either side, and a merged token
takes the place of its left part. Each place has a priority: the rank of the pair that starts there,
packed above the place itself. The lowest priority is thus the next merge.

A short word keeps its live places in a bit mask and scans them all. A long one links its places and
keeps the priorities as the leaves of a tournament tree, so it takes n log n steps. With dropout,
each step draws for the pairs, the lowest first, until one survives; those dropped return in the
next step. `reference.merge_word` is the plain version.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bpe_spark.arrays import I64, U8, U32, Texts
from bpe_spark.kernels.intrinsics import (
    clear_lowest_bit,
    get,
    leading_zeros,
    prefetch,
    put,
    shift_right,
    trailing_zeros,
    wrapping_add,
)
from bpe_spark.kernels.jit import inline, subroutine
from bpe_spark.tokenizer.encoder.memory import LANES, Workspace
from bpe_spark.tokenizer.encoder.merge_ranks import (
    NO_RANK,
    NO_TOKEN,
    MergeRanks,
    entry_of,
    merged_token,
    pair_key,
    rank_at,
)
from bpe_spark.tokenizer.encoder.whole_tokens import ABSENT, WholeCharacters, WholeWords, whole_word
from bpe_spark.tokenizer.options import Mode

_DRAW_BITS = 53
_STEP, _MIX_1, _MIX_2 = (
    bits - 2**64 for bits in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)

_SHORT_WORD = 48
_PLACE_BITS = 32
_PLACE_MASK = (1 << _PLACE_BITS) - 1
_NO_PAIR = NO_RANK << _PLACE_BITS


class DropoutRng(NamedTuple):
    """A SplitMix64 generator, and the threshold that its draws are compared with."""

    state: I64  # of one generator
    threshold: I64  # one value: a draw below it drops a merge


@dataclass(frozen=True, eq=False)
class Draws:
    """The random draws of BPE-dropout for a batch of documents.

    A document's key is a seeded hash of its text. Each piece seeds a generator from that key and
    its place in the document, so the draws do not depend on how documents are batched.
    """

    threshold: int
    keys: I64  # by document
    starts: I64  # by document: where it starts in the text that is cut into pieces

    @classmethod
    def of(cls, mode: Mode, documents: Texts, starts: I64) -> Self:
        keys = documents.hashes(mode.seed).view(np.int64)
        return cls(int((mode.dropout or 0) * 2**_DRAW_BITS), keys, starts)

    def seeds(self, piece_starts: I64) -> I64:
        """Return the seed of each piece."""
        documents = self.starts.searchsorted(piece_starts, "right") - 1
        return self.keys[documents] + (piece_starts - self.starts[documents])


@inline
def _mix(bits: int) -> int:
    bits = (bits ^ shift_right(bits, 30)) * _MIX_1
    bits = (bits ^ shift_right(bits, 27)) * _MIX_2
    return bits ^ shift_right(bits, 31)


@inline
def reseed(rng: DropoutRng, seed: int) -> None:
    put(rng.state, 0, _mix(seed))


@inline
def drops(rng: DropoutRng) -> bool:
    """Draw once, and return whether to skip the merge."""
    state = wrapping_add(get(rng.state, 0), _STEP)
    put(rng.state, 0, state)
    return shift_right(_mix(state), 64 - _DRAW_BITS) < get(rng.threshold, 0)


class ByteMerges(NamedTuple):
    """The tables with which byte-level BPE encodes a word."""

    table: MergeRanks
    words: WholeWords  # taken whole before any merging
    characters: WholeCharacters


class DroppedMerges(NamedTuple):
    """A table of merges, and the generator that decides which of them to skip."""

    table: MergeRanks
    rng: DropoutRng


@inline
def _priority(table: MergeRanks, left: int, right: int, place: int) -> int:
    """Return the pair's rank packed above its place, so that the lowest value merges first."""
    key = pair_key(left, right)
    rank = rank_at(table, entry_of(table, key), key)
    prefetch(table.merged_ids, rank if rank != NO_RANK else 0)
    return rank << _PLACE_BITS | place


@inline
def _rank_pairs(table: MergeRanks, space: Workspace, count: int) -> None:
    """Fill `space.queue` with the priorities of the `count` symbols in `space.symbols`."""
    put(space.symbols, 0, NO_TOKEN)
    put(space.symbols, count + 1, NO_TOKEN)
    put(space.queue, 0, _NO_PAIR)
    for place in range(1, count):
        left, right = get(space.symbols, place), get(space.symbols, place + 1)
        put(space.queue, place, _priority(table, left, right, place))
    for place in range(count, count + LANES):
        put(space.queue, place, _NO_PAIR)


@inline
def _lowest(queue: I64, count: int) -> int:
    lowest, place = _NO_PAIR, 1
    while place < count:
        pair = min(get(queue, place), get(queue, place + 1))
        lowest = min(lowest, min(pair, min(get(queue, place + 2), get(queue, place + 3))))
        place += LANES
    return lowest


@inline
def _lowest_surviving(queue: I64, count: int, rng: DropoutRng) -> int:
    """Return the lowest priority that dropout does not skip. Those skipped stay queued."""
    held, priority = len(queue), _lowest(queue, count)
    while priority < _NO_PAIR and drops(rng):
        held -= 1
        put(queue, held, priority)
        put(queue, priority & _PLACE_MASK, _NO_PAIR)
        priority = _lowest(queue, count)
    for index in range(held, len(queue)):
        put(queue, get(queue, index) & _PLACE_MASK, get(queue, index))
    return priority


@inline
def _merge_short(
    table: MergeRanks, space: Workspace, count: int, ids: U32, out: int, rng: DropoutRng | None
) -> int:
    """Merge a short word by scanning all its pairs at each step, and write its tokens."""
    symbols, queue = space.symbols, space.queue
    live = (4 << count) - 1
    while True:
        priority = _lowest(queue, count) if rng is None else _lowest_surviving(queue, count, rng)
        if priority >= _NO_PAIR:
            break
        place = priority & _PLACE_MASK
        later = live & -2 << place
        gone, after = trailing_zeros(later), trailing_zeros(clear_lowest_bit(later))
        before = 63 - leading_zeros(live & (1 << place) - 1)
        live ^= 1 << gone
        merged = merged_token(
            table, priority >> _PLACE_BITS, get(symbols, place), get(symbols, gone)
        )
        put(symbols, place, merged)
        put(queue, gone, _NO_PAIR)
        put(queue, before, _priority(table, get(symbols, before), merged, before))
        put(queue, place, _priority(table, merged, get(symbols, after), place))
    live &= (2 << count) - 2
    while live:
        put(ids, out, get(symbols, trailing_zeros(live)))
        live = clear_lowest_bit(live)
        out += 1
    return out


@inline
def _set_leaf(tree: I64, node: int, priority: int) -> None:
    """Change one leaf of the tournament tree, and update the minima above it."""
    put(tree, node, priority)
    while node > 1:
        priority = min(priority, get(tree, node ^ 1))
        node >>= 1
        put(tree, node, priority)


@inline
def _surviving_leaf(tree: I64, leaves: int, rng: DropoutRng) -> int:
    """Do as `_lowest_surviving` does, in the tournament tree."""
    held = len(tree)
    while get(tree, 1) < _NO_PAIR and drops(rng):
        held -= 1
        put(tree, held, get(tree, 1))
        _set_leaf(tree, leaves + (get(tree, 1) & _PLACE_MASK), _NO_PAIR)
    survivor = get(tree, 1)
    for index in range(held, len(tree)):
        _set_leaf(tree, leaves + (get(tree, index) & _PLACE_MASK), get(tree, index))
    return survivor


@subroutine
def _merge_long(
    table: MergeRanks, space: Workspace, count: int, ids: U32, out: int, rng: DropoutRng | None
) -> int:
    """Merge a word of any length with a tournament tree, and write its tokens."""
    symbols, tree, leaves = space.symbols, space.queue, count + 1
    for place in range(leaves):
        put(tree, leaves + place, get(tree, place))
        put(space.after, place, place + 1)
        put(space.before, place + 1, place)
    for node in range(leaves - 1, 0, -1):
        put(tree, node, min(get(tree, 2 * node), get(tree, 2 * node + 1)))
    while True:
        priority = get(tree, 1) if rng is None else _surviving_leaf(tree, leaves, rng)
        if priority >= _NO_PAIR:
            break
        place = priority & _PLACE_MASK
        before, gone = get(space.before, place), get(space.after, place)
        after = get(space.after, gone)
        put(space.after, place, after)
        put(space.before, after, place)
        merged = merged_token(
            table, priority >> _PLACE_BITS, get(symbols, place), get(symbols, gone)
        )
        put(symbols, place, merged)
        _set_leaf(tree, leaves + gone, _NO_PAIR)
        _set_leaf(tree, leaves + before, _priority(table, get(symbols, before), merged, before))
        _set_leaf(tree, leaves + place, _priority(table, merged, get(symbols, after), place))
    place = get(space.after, 0)
    while place <= count:
        put(ids, out, get(symbols, place))
        place = get(space.after, place)
        out += 1
    return out


@inline
def merge_word(
    merges: ByteMerges, space: Workspace, data: U8, start: int, end: int, ids: U32, out: int
) -> tuple[int, int]:
    """Encode a word of byte-level BPE. Return where its IDs end, and how many bytes had none.

    `lockstep.py` takes nearly all short words, so this has no faster way for them.
    """
    table, words, _ = merges
    id_, count = whole_word(words, data, start, end - start), 0
    if id_ != ABSENT:
        put(ids, out, id_)
        return out + 1, 0
    for position in range(start, end):
        put(space.symbols, count + 1, get(table.byte_ids, get(data, position)))
        count += get(space.symbols, count + 1) != NO_TOKEN
    _rank_pairs(table, space, count)
    return _merge_long(table, space, count, ids, out, None), end - start - count


@subroutine
def merge_run(
    table: MergeRanks, space: Workspace, start: int, end: int, count: int, ids: U32, out: int
) -> int:
    """Merge the `count` symbols in `space.symbols`, and write their tokens."""
    _rank_pairs(table, space, count)
    if count <= _SHORT_WORD:
        return _merge_short(table, space, count, ids, out, None)
    return _merge_long(table, space, count, ids, out, None)


@subroutine
def merge_run_with_dropout(
    merges: DroppedMerges, space: Workspace, start: int, end: int, count: int, ids: U32, out: int
) -> int:
    _rank_pairs(merges.table, space, count)
    if count <= _SHORT_WORD:
        return _merge_short(merges.table, space, count, ids, out, merges.rng)
    return _merge_long(merges.table, space, count, ids, out, merges.rng)
