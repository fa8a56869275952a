"""Shuffle documents: give each a key, deal them into buckets, and sort each bucket.

The shuffled order is that of the keys. For `encode`, a key is a seeded one-to-one mix of the
document's position, and for a mix it comes from `mixing/order.py`. Buckets are ranges of keys, so
their number has no say in the order.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import U64, mix_bits, offsets_of
from bpe_spark.readers.batch import Batch, joined, to_numpy
from bpe_spark.readers.rebatch import Rebatcher
from bpe_spark.shards.batches import (
    BATCH_WEIGHT,
    held_weights_of,
    lengths_of,
    runs,
    taken,
)
from bpe_spark.shards.shard import scratch_file

SORT_WEIGHT = 2**23  # what a task sorts at once
GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # the step of SplitMix64
_MESSAGE_WEIGHT = 2**17


class Bucket(NamedTuple):
    """One of a split's ranges of `width` keys. A full one has about this `weight`."""

    split: str
    number: int
    width: int
    weight: int

    @property
    def name(self) -> str:
        return f"groups/{self.split}/{self.number}"


def shuffle_keys(first: int, count: int, seed: int) -> U64:
    """Return `count` outputs of a SplitMix64 generator, from output number `first` on."""
    origin = mix_bits(np.array([seed], np.uint64))
    steps = np.arange(first + 1, first + count + 1, dtype=np.uint64)
    return mix_bits(origin + steps * GOLDEN_GAMMA)


def deal(batches: Iterable[Batch], buckets: int, width: int) -> Iterator[tuple[int, bytes]]:
    """Deal out documents that have a `key` to buckets of this width, as (bucket, message)."""
    at_once = min(max(buckets * _MESSAGE_WEIGHT, BATCH_WEIGHT), SORT_WEIGHT)
    for bucket, documents in _by_range(
        Rebatcher(at_once, held_weights_of).rebatched(batches), width
    ):
        yield bucket, _as_message(documents).to_pybytes()


def read_message(message: bytes) -> Batch:
    return pa.ipc.open_stream(message).read_next_batch()


@contextmanager
def sorted_ranges(
    bucket: Bucket, messages: Iterable[bytes]
) -> Iterator[tuple[list[Iterator[Batch]], list[int]]]:
    """Give a bucket's documents by key, in ranges that fit in memory, and each range's tokens.

    A bucket is as large as a shard, so its messages wait on the executor's own disk.
    """
    count = max(-(-bucket.weight // SORT_WEIGHT), 1)
    range_extents: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    tokens, width, first_key = [0] * count, -(-bucket.width // count), bucket.number * bucket.width
    with scratch_file() as spill:
        batches = Rebatcher(SORT_WEIGHT, held_weights_of).rebatched(map(read_message, messages))
        for number, documents in _by_range(batches, width, first_key):
            range_extents[number].append((spill.tell(), spill.write(_as_message(documents))))
            tokens[number] += int(lengths_of(documents).sum())
        yield [_sorted(spill, extents) for extents in range_extents], tokens


def _sorted(spill: IO[bytes], extents: list[tuple[int, int]]) -> Iterator[Batch]:
    def load(start: int, size: int) -> Batch:
        spill.seek(start)
        return read_message(spill.read(size))

    if not extents:
        return
    batch = joined([load(*extent) for extent in extents])
    order = np.argsort(to_numpy(batch["key"]))
    batch = batch.drop_columns("key")
    for start, stop in runs(offsets_of(held_weights_of(batch)[order]), BATCH_WEIGHT):
        yield taken(batch, order[start:stop])


def _by_range(
    batches: Iterable[Batch], width: int, first_key: int = 0
) -> Iterator[tuple[int, Batch]]:
    """Divide each batch among even ranges of keys, and yield (range number, documents)."""
    for batch in batches:
        places = to_numpy(batch["key"]) - np.uint64(first_key)
        numbers = places // np.uint64(width) if width < 2**64 else np.zeros_like(places)
        order = np.argsort(numbers, kind="stable")
        batch, (present, starts) = taken(batch, order), np.unique(numbers[order], return_index=True)
        for number, (start, stop) in zip(
            present.tolist(), pairwise([*starts, len(batch)]), strict=True
        ):
            yield number, batch[start:stop]


def _as_message(batch: Batch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()
