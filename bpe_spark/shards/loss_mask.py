"""Track which of a document's tokens carry loss.

A conversation, or a prompt and its completion, has a column `loss` with ranges of its tokens,
separators included. Any other document has none, or a null there, and all its tokens carry loss.
The ranges become a mask only in a format's writer and in `ShardReader`.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, U8, Array, offsets_of
from bpe_spark.pretokenize.ranges import Ranges
from bpe_spark.readers.batch import Batch, range_column, ranges_in, to_arrow, with_column
from bpe_spark.shards.batches import has_tokens, lengths_of, token_column, tokens_of
from bpe_spark.shards.layout import Layout
from bpe_spark.tokenizer.tokenizer import Tokenizer

LOSS, MASK = "loss", "loss_mask"
NO_LABEL = -100  # what PyTorch's cross entropy ignores


def has_prompt(rows: Batch) -> Array:
    """Tell which documents have a prompt, and so must not be cut between rows."""
    if LOSS not in rows.column_names:
        return np.zeros(len(rows), bool)
    return np.asarray(rows[LOSS].is_valid().to_numpy(zero_copy_only=False))


def loss_bounds(rows: Batch, lengths: I64) -> I64:
    """Return the positions where loss starts and stops in turn, with the documents end to end."""
    offsets, ranges = offsets_of(lengths), ranges_in(rows, LOSS)
    if ranges is None:
        return offsets[[0, -1]]
    plain = np.flatnonzero(~has_prompt(rows))
    whole = np.column_stack([offsets[plain], offsets[plain + 1]]).ravel()
    bounds: I64 = np.insert(ranges.among(offsets), np.repeat(ranges.offsets[plain], 2), whole)
    return np.maximum.accumulate(bounds, out=bounds)  # two ranges may share a token


def count_learned(rows: Batch, lengths: I64) -> I64:
    """Count the tokens that carry loss in each document."""
    bounds, offsets = loss_bounds(rows, lengths), offsets_of(lengths)
    sums = offsets_of(np.diff(bounds, prepend=0) * (np.arange(len(bounds)) % 2))
    before = bounds.searchsorted(offsets, "right")
    inside = (offsets - np.append(0, bounds)[before]) * (before % 2)
    learned: I64 = np.diff(sums[before] + inside)
    return learned


def with_mask(batch: Batch) -> Batch:
    lengths = lengths_of(batch)
    sizes = np.diff(loss_bounds(batch, lengths), prepend=0, append=lengths.sum())
    mask = np.repeat((np.arange(len(sizes)) % 2).astype(np.uint8), sizes)
    return batch.append_column(MASK, token_column(mask, offsets_of(lengths)))


def mask_of(batch: Batch) -> U8:
    return tokens_of(batch, MASK)


def with_ranges(batch: Batch, ranges: Ranges, are_null: Array | None = None) -> Batch:
    if are_null is None:
        return with_column(batch, LOSS, range_column(ranges))
    arrays = to_arrow(ranges.offsets), to_arrow(ranges.bounds)
    return with_column(batch, LOSS, pa.LargeListArray.from_arrays(*arrays, mask=pa.array(are_null)))


def learning_all(batch: Batch) -> Batch:
    """Put loss on every token. A conversation keeps a range, so `has_prompt` still knows it."""
    prompted, lengths = has_prompt(batch), lengths_of(batch)
    bounds = np.column_stack([np.zeros_like(lengths), lengths])[prompted].ravel()
    return with_ranges(batch, Ranges(bounds, offsets_of(2 * prompted)), ~prompted)


def are_overlong(rows: Batch, lengths: I64, layout: Layout) -> Array:
    return has_prompt(rows) & (lengths > (layout.pack or 0)) & layout.is_best_fit


def cut_short(rows: Batch, lengths: I64, layout: Layout) -> tuple[Batch, I64]:
    """Return the loss ranges and lengths that truncating overlong documents to a row would give.

    A truncated document keeps its separator, which carries no loss, since the text does not end
    there.
    """
    is_overlong, ranges = are_overlong(rows, lengths, layout), ranges_in(rows, LOSS)
    if ranges is None or not is_overlong.any():
        return rows, lengths
    lengths = np.where(is_overlong, layout.pack or 0, lengths)
    most = ranges.spread(lengths - is_overlong * len(layout.suffix))
    ranges = ranges._replace(bounds=np.minimum(ranges.bounds, most))
    return with_ranges(rows, ranges, ~has_prompt(rows)), lengths


def truncated(batch: Batch, layout: Layout) -> Batch:
    """Cut each overlong document to the length of a row, and keep its separator."""
    old_lengths = lengths_of(batch)
    batch, lengths = cut_short(batch, old_lengths, layout)
    if lengths is old_lengths:
        return batch
    if not has_tokens(batch):
        return with_column(batch, "tokens", to_arrow(lengths))
    ends, tokens = offsets_of(old_lengths)[1:], tokens_of(batch)
    is_kept = np.ones(len(tokens), bool)
    for row in np.flatnonzero(lengths < old_lengths).tolist():
        stop = ends[row] - len(layout.suffix)
        is_kept[stop - (old_lengths[row] - lengths[row]) : stop] = False
    return with_column(batch, "input_ids", token_column(tokens[is_kept], offsets_of(lengths)))


_MARKS = ("⟦".encode(), "⟧".encode())


def marked_text(tokenizer: Tokenizer, ids: Array, bounds: I64) -> bytes:
    """Decode tokens with ⟦marks⟧ around what carries loss, which starts and stops at `bounds`."""
    pieces = []
    for number, (start, stop) in enumerate(pairwise([0, *bounds.tolist(), len(ids)])):
        before = max(start - 1, 0)  # without it, a piece would lose its leading space
        skipped = len(tokenizer.decode_bytes(ids[before:start]))
        text = tokenizer.decode_bytes(ids[before:stop])[skipped:]
        pieces.append(text.join(_MARKS) if number % 2 and text else text)
    return b"".join(pieces)
