"""Encoded documents in flight: Arrow record batches with a row for each document.

input_ids  the tokens, with their separators; never empty
file       the index of the input file
line       its line or row in that file
id         the record's own ID, or null

A mix adds `source` and `path`, which stand in for `file`. A DataFrame may add `source`.
"""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.shards.layout import Layout

Batch: TypeAlias = pa.RecordBatch
BATCH_WEIGHT = 2**20
# Besides its tokens, a document takes about as much memory as this many more.
DOCUMENT_WEIGHT = 16


def make_batch(tokens: Array, offsets: I64, file: int, lines: Array, ids: pa.Array | None) -> Batch:
    count = len(offsets) - 1
    return Batch.from_pydict(
        {
            "input_ids": pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(tokens)),
            "file": to_arrow(np.full(count, file, np.int32)),
            "line": to_arrow(np.asarray(lines, np.int64)),
            "id": (pa.nulls(count) if ids is None else ids).cast(pa.large_string()),
        }
    )


def unframe(tokens: Array, offsets: I64, layout: Layout) -> tuple[Array, I64]:
    """Separators go by their place: with --allow-special the text may hold the same IDs."""
    keep = np.ones(len(tokens), bool)
    for place in range(len(layout.prefix)):
        keep[offsets[:-1] + place] = False
    for place in range(len(layout.suffix)):
        keep[offsets[1:] - 1 - place] = False
    return tokens[keep], offsets_of(np.diff(offsets) - len(layout.prefix) - len(layout.suffix))


def to_arrow(numbers: Array) -> pa.Array:
    """A view of the same memory. `pa.array` would import pandas, which takes half a second."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def to_numpy(numbers: pa.Array) -> Array:
    """A view of a column of integers without nulls."""
    return np.from_dlpack(numbers)


def tokens_of(batch: Batch) -> Array:
    """All tokens end to end, without a copy."""
    column = batch["input_ids"]
    offsets = to_numpy(column.offsets)
    return to_numpy(column.values)[offsets[0] : offsets[-1]]


def lengths_of(batch: Batch) -> I64:
    return np.diff(to_numpy(batch["input_ids"].offsets))


def weight(tokens: int, documents: int) -> int:
    """A measure of memory, in tokens."""
    return tokens + DOCUMENT_WEIGHT * documents


def joined(batches: list[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def taken(batch: Batch, rows: Array) -> Iterator[Batch]:
    """These rows in order. A long one is a view, since `take` spends 8 bytes on each token."""
    offsets, start = to_numpy(batch["input_ids"].offsets), 0
    for at in np.flatnonzero(offsets[rows + 1] - offsets[rows] > BATCH_WEIGHT).tolist():
        if start < at:
            yield batch.take(to_arrow(rows[start:at]))
        yield batch.slice(rows[at], 1)
        start = at + 1
    if start < len(rows):
        yield batch.take(to_arrow(rows[start:]))


class Gatherer:
    """Joins small batches, in order, so that what follows works on few large ones."""

    def __init__(self, least_weight: int = BATCH_WEIGHT // 4) -> None:
        self._least_weight = least_weight
        self._held: list[Batch] = []
        self._weight = 0

    def add(self, batch: Batch) -> list[Batch]:
        """Take a batch, and give back one if enough has come together."""
        if len(batch):
            self._held.append(batch)
            self._weight += weight(len(tokens_of(batch)), len(batch))
        return self.flush() if self._weight >= self._least_weight else []

    def flush(self) -> list[Batch]:
        held, self._held, self._weight = self._held, [], 0
        return [joined(held)] if held else []

    def gather(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield from self.add(batch)
        yield from self.flush()


def runs(offsets: I64, size: int) -> Iterator[tuple[int, int]]:
    """Cut documents into ranges of at most `size` tokens, or of one longer document."""
    start = 0
    while start < len(offsets) - 1:
        fitting = int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1
        stop = max(fitting, start + 1)
        yield start, stop
        start = stop
