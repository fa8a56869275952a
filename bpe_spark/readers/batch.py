"""A batch of documents, from the reader to the shard: Arrow columns, with a row for each document.

    text       valid UTF-8, never empty; encoding replaces it with `input_ids`
    file       the input file: its index in `Corpus.files`, and once encoded its name
    line       the line or row, from 1 at the start of the segment
    id, source, group   strings, if they are asked for: see `RecordField`
    markup     with a template, the `Ranges` of the text in which special tokens are recognised
    loss       with a loss mask, the ranges that are learned; once encoded, ranges of tokens
    opening    for a conversation's samples, a hash that puts all of them into one split

A step uses the columns that it knows, and passes the others on. The caller may keep a batch.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import PADDING, Array, Texts
from bpe_spark.pretokenize.ranges import Ranges

Batch: TypeAlias = pa.RecordBatch
BATCH_BYTES = 2 << 20
BATCH_ROWS = 1 << 16


def to_arrow(numbers: Array) -> pa.Array:
    """View numbers as an Arrow array. `pa.array` would import pandas, which takes half a second."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def to_numpy(numbers: pa.Array) -> Array:
    """View a column of integers without nulls as a NumPy array."""
    return np.from_dlpack(numbers)


def text_column(texts: Texts) -> pa.Array:
    """View texts as an Arrow column. It keeps their padding, so that `texts_of` need not copy."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(texts.offsets)), pa.py_buffer(texts.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)


def texts_of(batch: Batch) -> Texts:
    """Return a batch's texts, padded for the kernels. They are copied only if need be."""
    column = batch["text"]
    _, offset_buffer, data = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(column) + 1)
    is_writable = data.is_mutable and offset_buffer.is_mutable
    if is_writable and not column.offset and data.size >= offsets[-1] + PADDING:
        return Texts(np.frombuffer(data, np.uint8), offsets)
    return Texts.from_arrow(column)


def range_column(ranges: Ranges) -> pa.Array:
    """View ranges as an Arrow column, with a list of bounds in each row."""
    return pa.LargeListArray.from_arrays(to_arrow(ranges.offsets), to_arrow(ranges.bounds))


def ranges_in(batch: Batch, name: str) -> Ranges | None:
    """Return the ranges in a batch's column, or None if it has no such column."""
    if name not in batch.column_names:
        return None
    offsets = to_numpy(batch[name].offsets)
    return Ranges(to_numpy(batch[name].values)[offsets[0] : offsets[-1]], offsets - offsets[0])


def repeated(value: str, count: int) -> pa.Array:
    """Return a column of strings that has `value` in each of `count` rows."""
    single = Texts.of([value.encode()]).to_arrow().cast(pa.large_string())
    return pa.repeat(single[0], count)


def with_column(batch: Batch, name: str, column: pa.Array) -> Batch:
    """Return the batch with this column in place of the one of that name, or else added last."""
    if name in batch.column_names:
        return batch.set_column(batch.column_names.index(name), name, column)
    return batch.append_column(name, column)


def by_value(batch: Batch, name: str) -> Iterator[tuple[str | None, Batch]]:
    """Group a batch by a column without nulls. Yield each value, and the rows that have it."""
    coded = batch[name].dictionary_encode()
    codes = to_numpy(coded.indices)
    runs = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    for value, rows in zip(coded.dictionary.to_pylist(), runs, strict=True):
        yield value, batch if len(runs) == 1 else batch.take(to_arrow(rows))


def joined(batches: list[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
