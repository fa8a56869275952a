"""From a shard's documents to the stretches of tokens that its format is to store.

Stretches travel as batches too. If rows are packed, some have a `kind` other than a document's end.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.shards.batches import (
    BATCH_WEIGHT,
    Batch,
    joined,
    lengths_of,
    runs,
    to_arrow,
    to_numpy,
    tokens_of,
)
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.ordering.packing import PADDING, Placement, segments_of

ENDS, GOES_ON, PADS = range(3)


def kinds_of(stretches: Batch) -> Array:
    if "kind" in stretches.column_names:
        return to_numpy(stretches["kind"])
    return np.full(len(stretches), ENDS)


def windows_of(batches: Iterable[Batch], sizes: Iterable[int]) -> Iterator[Batch]:
    """The same documents, in batches of these sizes."""
    source, held = iter(batches), list[Batch]()
    for size in sizes:
        missing = size - sum(map(len, held))
        while missing > 0:
            held.append(next(source))
            missing -= len(held[-1])
        *whole, last = held
        window, held = joined([*whole, last[: len(last) + missing]]), [last[len(last) + missing :]]
        yield window


def best_fit_stretches(window: Batch, placement: Placement, layout: Layout) -> Iterator[Batch]:
    lengths, tokens = lengths_of(window), tokens_of(window)
    offsets, documents, skipped, are_last = segments_of(lengths, placement, layout.pack or 1)
    sources, sizes = offsets_of(lengths)[documents] + skipped, np.diff(offsets)
    pads = np.full(sizes[documents == PADDING].max(initial=0), layout.pad_id, tokens.dtype)
    kinds = np.where(documents == PADDING, PADS, np.where(are_last, ENDS, GOES_ON))
    for start, stop in runs(offsets, BATCH_WEIGHT):
        listed = zip(*(each[start:stop].tolist() for each in (kinds, sources, sizes)), strict=True)
        parts = [pads[:n] if kind == PADS else tokens[at : at + n] for kind, at, n in listed]
        own = offsets_of(sizes[start:stop]), documents[start:stop].clip(0), kinds[start:stop]
        yield _stretches(window, np.concatenate(parts), *own)


def last_padding(like: Batch, count: int, layout: Layout) -> Batch:
    pads = np.full(count, layout.pad_id, layout.token_type)
    return _stretches(like, pads, np.array([0, count]), np.array([0]), np.array([PADS]))


def _stretches(of: Batch, tokens: Array, offsets: I64, documents: I64, kinds: Array) -> Batch:
    ids = pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(tokens))
    others = of.drop_columns("input_ids").take(to_arrow(documents))
    return others.append_column("input_ids", ids).append_column("kind", to_arrow(kinds))
