"""Work with batches of encoded documents, whose `input_ids` include the separators.

No document's `input_ids` is empty. A batch for an index has only their lengths, as `tokens`.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.readers.batch import Batch, to_arrow, to_numpy, with_column
from bpe_spark.shards.layout import Layout

# A weight measures memory in tokens. A document weighs its tokens, plus 16 for its other columns.
BATCH_WEIGHT, DOCUMENT_WEIGHT = 2**20, 16


def token_column(tokens: Array, offsets: I64) -> pa.Array:
    return pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(tokens))


def tokens_of(batch: Batch, name: str = "input_ids") -> Array:
    """Return all documents' tokens end to end, without a copy."""
    column = batch[name]
    offsets = to_numpy(column.offsets)
    return to_numpy(column.values)[offsets[0] : offsets[-1]]


def has_tokens(batch: Batch) -> bool:
    return "input_ids" in batch.column_names


def lengths_of(batch: Batch) -> I64:
    if not has_tokens(batch):
        return to_numpy(batch["tokens"])
    return np.diff(to_numpy(batch["input_ids"].offsets))


def unframe(tokens: Array, offsets: I64, layout: Layout) -> tuple[Array, I64]:
    """Remove the separators by their position, since the text may hold the same IDs."""
    keep = np.ones(len(tokens), bool)
    for place in range(len(layout.prefix)):
        keep[offsets[:-1] + place] = False
    for place in range(len(layout.suffix)):
        keep[offsets[1:] - 1 - place] = False
    return tokens[keep], offsets_of(np.diff(offsets) - len(layout.prefix) - len(layout.suffix))


def taken(batch: Batch, rows: Array) -> Batch:
    """Take these rows, in order. Each is copied as one string: Arrow copies lists item by item."""
    if np.array_equal(rows, np.arange(len(batch))):
        return batch
    if not has_tokens(batch):
        return batch.take(to_arrow(rows))
    tokens, lengths, indices = tokens_of(batch), lengths_of(batch), to_arrow(rows)
    buffers = [None, pa.py_buffer(offsets_of(lengths * tokens.itemsize)), pa.py_buffer(tokens)]
    strings = pa.Array.from_buffers(pa.large_binary(), len(batch), buffers).take(indices)
    offsets = offsets_of(lengths[rows])
    column = token_column(np.frombuffer(strings.buffers()[2], tokens.dtype, offsets[-1]), offsets)
    others = with_column(batch, "input_ids", pa.nulls(len(batch)))
    return with_column(others.take(indices), "input_ids", column)


def runs(offsets: I64, size: int) -> Iterator[tuple[int, int]]:
    """Cut documents into ranges of at most `size` tokens, or of one longer document."""
    start = 0
    while start < len(offsets) - 1:
        fitting = int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1
        stop = max(fitting, start + 1)
        yield start, stop
        start = stop


def weights_of(batch: Batch, padding: int = 0) -> I64:
    """Weigh each document, with room for up to `padding` pad tokens."""
    return lengths_of(batch) + max(DOCUMENT_WEIGHT, padding)


def held_weights_of(batch: Batch) -> I64:
    """Weigh what the batch holds of each document, which for an index is no token."""
    return weights_of(batch) if has_tokens(batch) else np.full(len(batch), DOCUMENT_WEIGHT)
