"""From documents to what packed rows store: fragments of documents, and padding between them.

Fragments travel as batches of `input_ids` and any mask. They have a `kind`, unless each is a whole
document.
"""

from collections.abc import Iterator

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.corpus.batch import Batch, to_arrow, to_numpy
from bpe_spark.shards.batches import BATCH_WEIGHT, lengths_of, runs, token_column, tokens_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss import MASK
from bpe_spark.shards.packing import PADDING, Placement, fragments_of

ENDS, GOES_ON, PADS = range(3)


def kinds_of(fragments: Batch) -> Array:
    if "kind" in fragments.column_names:
        return to_numpy(fragments["kind"])
    return np.full(len(fragments), ENDS)


def best_fit_fragments(block: Batch, placement: Placement, layout: Layout) -> Iterator[Batch]:
    lengths = lengths_of(block)
    offsets, documents, skipped, are_last = fragments_of(lengths, placement, layout.pack or 1)
    starts, sizes = offsets_of(lengths)[documents] + skipped, np.diff(offsets)
    pads = _padding(sizes[documents == PADDING].max(initial=0), layout)
    streams = {name: tokens_of(block, name) for name in pads}
    kinds = np.where(documents == PADDING, PADS, np.where(are_last, ENDS, GOES_ON))
    for first, last in runs(offsets, BATCH_WEIGHT):
        places = list(
            zip(*(own[first:last].tolist() for own in (kinds, starts, sizes)), strict=True)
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
    """For each column that has a value for each token."""
    mask = {MASK: np.zeros(count, np.uint8)} if layout.has_mask else {}
    return {"input_ids": np.full(count, layout.pad_id, layout.token_type), **mask}


def _fragments(columns: dict[str, Array], offsets: I64, kinds: Array) -> Batch:
    lists = {name: token_column(values, offsets) for name, values in columns.items()}
    return Batch.from_pydict(lists | {"kind": to_arrow(kinds)})
