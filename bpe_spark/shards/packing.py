"""Pack documents into rows of one width.

Best-fit packing (Ding and others, 2024) cuts no document needlessly. A document is whole rows and a
remainder, and a short one is all remainder. Remainders go, the longest first, into the row that
they leave fullest. Documents are packed a block at a time, so memory does not grow with the corpus.

>>> place(np.array([3, 10, 1, 2]), 4)
Placement(starts=array([ 0,  4, 16, 16]), remainder_starts=array([ 0, 12,  3, 14]), size=16)

Packed rows hold *fragments*: pieces of documents, and the padding between them. A format's writer
gets them as batches of `input_ids` and any mask, with a column `kind` unless each is a whole
document. `RowGatherer` joins them into rows, for the formats that store a row as one record.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, U8, Array, offsets_of
from bpe_spark.readers.batch import Batch, to_arrow, to_numpy
from bpe_spark.shards.batches import BATCH_WEIGHT, lengths_of, runs, token_column, tokens_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import MASK, mask_of

BLOCK_WEIGHT = 2**23
PADDING = -1


class Placement(NamedTuple):
    """The positions of each document's whole rows and remainder, and the `size` of all rows."""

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
    """Size a block. Rows are over half full on average, so one fits a shard, and mostly two do."""
    return min(BLOCK_WEIGHT, shard_capacity * 15 // 32)


def place(lengths: I64, width: int, multiple: int = 1) -> Placement:
    """Place documents in best-fit rows.

    A shared row lies where its first document would, so the documents' order is roughly kept. A
    row's end keeps the room to pad each of its remainders to a `multiple`.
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
    indexes, owners = offsets.searchsorted(starts[real]), real % count
    documents, skipped = np.full(len(offsets) - 1, PADDING), np.zeros(len(offsets) - 1, np.int64)
    documents[indexes], skipped[indexes] = owners, (lengths - remainders)[owners] * (real >= count)
    are_last = (documents != PADDING) & (skipped + np.diff(offsets) == lengths[documents])
    return Fragments(offsets, documents, skipped, are_last)


def concat_fragments(ends: I64, size: int) -> Fragments:
    """Return the fragments of documents that lie end to end, and of any padding after them."""
    offsets = np.unique(np.concatenate([[0], ends, [size]]))
    documents = np.arange(len(offsets) - 1)
    documents[len(ends) :] = PADDING
    return Fragments(offsets, documents, np.zeros_like(documents), documents != PADDING)


# The kinds of fragment: it ends a document, its document goes on in another, or it is padding.
ENDS, GOES_ON, PADS = range(3)


def kinds_of(fragments: Batch) -> Array:
    if "kind" in fragments.column_names:
        return to_numpy(fragments["kind"])
    return np.full(len(fragments), ENDS)


def best_fit_fragments(block: Batch, placement: Placement, layout: Layout) -> Iterator[Batch]:
    """Yield a block's fragments in the order in which its rows store them."""
    lengths = lengths_of(block)
    offsets, documents, skipped, are_last = fragments_of(lengths, placement, layout.pack or 1)
    starts, sizes = offsets_of(lengths)[documents] + skipped, np.diff(offsets)
    pads = _padding(sizes[documents == PADDING].max(initial=0), layout)
    streams = {name: tokens_of(block, name) for name in pads}
    kinds = np.where(documents == PADDING, PADS, np.where(are_last, ENDS, GOES_ON))
    for first, last in runs(offsets, BATCH_WEIGHT):
        places = list(
            zip(*(column[first:last].tolist() for column in (kinds, starts, sizes)), strict=True)
        )
        columns = {
            name: np.concatenate(
                [
                    pads[name][:size] if kind == PADS else values[start : start + size]
                    for kind, start, size in places
                ]
            )
            for name, values in streams.items()
        }
        yield _fragments(columns, offsets_of(sizes[first:last]), kinds[first:last])


def padding_fragment(count: int, layout: Layout) -> Batch:
    return _fragments(_padding(count, layout), np.array([0, count]), np.array([PADS]))


def _padding(count: int, layout: Layout) -> dict[str, Array]:
    """Make `count` pad tokens, and their mask if the layout has one."""
    mask = {MASK: np.zeros(count, np.uint8)} if layout.has_mask else {}
    return {"input_ids": np.full(count, layout.pad_id, layout.token_type), **mask}


def _fragments(columns: dict[str, Array], offsets: I64, kinds: Array) -> Batch:
    lists = {name: token_column(values, offsets) for name, values in columns.items()}
    return Batch.from_pydict(lists | {"kind": to_arrow(kinds)})


class PackedRows(NamedTuple):
    """Whole rows of a packed shard."""

    tokens: Array  # end to end, with padding
    mask: U8  # likewise, if the layout has one
    lengths: I64  # without padding, which only ever ends a row
    ends: I64  # the place after each document that ends in these rows

    @property
    def is_real(self) -> Array:
        """Whether each token is a document's, and no padding."""
        sizes = np.column_stack([self.lengths, self._width - self.lengths]).ravel()
        return np.repeat(np.tile([True, False], len(self.lengths)), sizes)

    @property
    def stops(self) -> I64:
        """The place after each sequence: a document, or as much of one as lies in a row."""
        return np.union1d(self.ends, np.arange(len(self.lengths)) * self._width + self.lengths)

    @property
    def _width(self) -> int:
        return len(self.tokens) // len(self.lengths)


class RowGatherer:
    """Joins fragments into whole rows, and holds back the tokens that do not yet fill one."""

    def __init__(self, layout: Layout) -> None:
        self._width, self._has_mask = layout.pack or 1, layout.has_mask
        self._tokens, self._mask = np.empty(0, layout.token_type), np.empty(0, np.uint8)
        self._ends = np.empty(0, np.int64)

    def add(self, fragments: Batch) -> PackedRows:
        kinds, sizes = kinds_of(fragments), lengths_of(fragments)
        stops = len(self._tokens) + np.cumsum(sizes)
        ends = np.append(self._ends, stops[kinds == ENDS])
        tokens = np.concatenate([self._tokens, tokens_of(fragments)])
        mask = np.concatenate([self._mask, mask_of(fragments)]) if self._has_mask else self._mask
        lengths = np.full(len(tokens) // self._width, self._width)
        lengths[stops[kinds == PADS] // self._width - 1] -= sizes[kinds == PADS]
        size = len(lengths) * self._width
        ended = ends.searchsorted(size, "right")
        self._tokens, self._mask, self._ends = tokens[size:], mask[size:], ends[ended:] - size
        return PackedRows(tokens[:size], mask[:size], lengths, ends[:ended])
