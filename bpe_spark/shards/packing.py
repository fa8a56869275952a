"""Best-fit packing (Ding and others, 2024): rows of one width that cut no document needlessly.

A document is whole rows and a remainder, and a short one is all remainder. Remainders go, the
longest first, into the row that they leave fullest. Documents are packed a block at a time, so
memory does not grow with the corpus.

>>> place(np.array([3, 10, 1, 2]), 4)
Placement(starts=array([ 0,  4, 16, 16]), remainder_starts=array([ 0, 12,  3, 14]), size=16)
"""

from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of

BLOCK_WEIGHT = 2**23
PADDING = -1


class Placement(NamedTuple):
    """Where each document's whole rows and its remainder start, and all rows' tokens."""

    starts: I64
    remainder_starts: I64
    size: int


class Fragments(NamedTuple):
    """Stored tokens as fragments of documents: i runs from `offsets[i]` to `offsets[i + 1]`."""

    offsets: I64
    documents: I64  # whose tokens they are, or PADDING
    skipped: I64  # how many tokens of that document come before them
    are_last: Array  # whether they end it


def block_weight(shard_capacity: int) -> int:
    """Rows are over half full on average, so a block fits a shard, and mostly two do."""
    return min(BLOCK_WEIGHT, shard_capacity * 15 // 32)


def place(lengths: I64, width: int, multiple: int = 1) -> Placement:
    """A shared row lies where its first document would, so the documents' order is roughly kept.

    A row's end keeps the room to pad each of its remainders to a `multiple`.
    """
    whole, remainders = np.divmod(lengths, width)
    leaders, columns = np.arange(len(lengths)), np.zeros(len(lengths), np.int64)
    open_rows: list[tuple[int, int, int]] = []  # each one's room, first document and tokens
    order = np.argsort(-remainders, kind="stable")[: np.count_nonzero(remainders)]
    for document, length in zip(order.tolist(), remainders[order].tolist(), strict=True):
        padded = length + -length % multiple
        best = bisect_left(open_rows, (padded,))
        room, leader, used = open_rows.pop(best) if best < len(open_rows) else (width, document, 0)
        leaders[document], columns[document] = leader, used
        if room > padded:
            insort(open_rows, (room - padded, leader, used + length))
    rows = offsets_of(whole + ((leaders == np.arange(len(lengths))) & (remainders > 0)))
    shared = (rows[:-1] + whole)[leaders]
    return Placement(rows[:-1] * width, shared * width + columns, int(rows[-1]) * width)


def fragments_of(lengths: I64, placement: Placement, width: int) -> Fragments:
    remainders, count = lengths % width, len(lengths)
    starts = np.concatenate([placement.starts, placement.remainder_starts])
    sizes = np.concatenate([lengths - remainders, remainders])
    real = np.flatnonzero(sizes)
    offsets = np.unique(np.concatenate([starts[real], (starts + sizes)[real], [placement.size]]))
    at, own = offsets.searchsorted(starts[real]), real % count
    documents, skipped = np.full(len(offsets) - 1, PADDING), np.zeros(len(offsets) - 1, np.int64)
    documents[at], skipped[at] = own, (lengths - remainders)[own] * (real >= count)
    are_last = (documents != PADDING) & (skipped + np.diff(offsets) == lengths[documents])
    return Fragments(offsets, documents, skipped, are_last)


def run_on(ends: I64, size: int) -> Fragments:
    """Of documents that lie end to end, and any padding after them."""
    offsets = np.unique(np.concatenate([[0], ends, [size]]))
    documents = np.arange(len(offsets) - 1)
    documents[len(ends) :] = PADDING
    return Fragments(offsets, documents, np.zeros_like(documents), documents != PADDING)
