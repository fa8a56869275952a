"""From documents to what packed rows store: fragments of documents, and padding between them.

Fragments travel as batches of `input_ids`, with a `kind` unless each is a whole document.
"""

from collections.abc import Iterator

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.corpus.batch import Batch, to_arrow, to_numpy
from bpe_spark.shards.batches import BATCH_WEIGHT, lengths_of, runs, token_column, tokens_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.packing import PADDING, Placement, fragments_of

ENDS, GOES_ON, PADS = range(3)


def kinds_of(fragments: Batch) -> Array:
    if "kind" in fragments.column_names:
        return to_numpy(fragments["kind"])
    return np.full(len(fragments), ENDS)


def best_fit_fragments(block: Batch, placement: Placement, layout: Layout) -> Iterator[Batch]:
    lengths, tokens = lengths_of(block), tokens_of(block)
    offsets, documents, skipped, are_last = fragments_of(lengths, placement, layout.pack or 1)
    starts, sizes = offsets_of(lengths)[documents] + skipped, np.diff(offsets)
    pads = np.full(sizes[documents == PADDING].max(initial=0), layout.pad_id, tokens.dtype)
    kinds = np.where(documents == PADDING, PADS, np.where(are_last, ENDS, GOES_ON))
    for first, last in runs(offsets, BATCH_WEIGHT):
        columns = (column[first:last].tolist() for column in (kinds, starts, sizes))
        contents = [
            pads[:size] if kind == PADS else tokens[start : start + size]
            for kind, start, size in zip(*columns, strict=True)
        ]
        yield _fragments(np.concatenate(contents), offsets_of(sizes[first:last]), kinds[first:last])


def padding_fragment(count: int, layout: Layout) -> Batch:
    pads = np.full(count, layout.pad_id, layout.token_type)
    return _fragments(pads, np.array([0, count]), np.array([PADS]))


def _fragments(tokens: Array, offsets: I64, kinds: Array) -> Batch:
    return Batch.from_pydict({"input_ids": token_column(tokens, offsets), "kind": to_arrow(kinds)})
