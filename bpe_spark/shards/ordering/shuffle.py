"""The order of a shuffle, and the hash that sets validation documents aside.

A document's key is a seeded one-to-one mix of its position, and the shuffled order is that of the
keys. Buckets are ranges of keys, so their number has no say in the order.
"""

import io
import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import U64, Array, Texts, offsets_of
from bpe_spark.shards.batches import (
    BATCH_WEIGHT,
    DOCUMENT_WEIGHT,
    Batch,
    Gatherer,
    joined,
    lengths_of,
    runs,
    taken,
    to_arrow,
    to_numpy,
    weight,
)

BUCKET_WEIGHT = 2**25
# Scattering this much at a time keeps the shuffle's records large when buckets are many.
_SCATTER_WEIGHT = 2**23
MOST_DIRECT_BUCKETS = 512


def in_validation(texts: Texts, fraction: float) -> Array:
    """Which texts are held out. Equal texts agree, in any run and with any tokenizer."""
    return texts.hashes() < np.uint64(int(fraction * 2**64))


def bucket_count(tokens: int, documents: int) -> int:
    return -(-weight(tokens, documents) // BUCKET_WEIGHT)


def relay_count(buckets: int) -> int:
    """With many buckets each message would be tiny, so documents go by way of this many relays."""
    return 0 if buckets <= MOST_DIRECT_BUCKETS else min(4 * math.isqrt(buckets), buckets // 2)


def shuffle_keys(first: int, count: int, seed: int) -> U64:
    """Outputs `first` onward of a SplitMix64 generator."""
    origin = mix_bits(np.array([seed], np.uint64))
    steps = np.arange(first + 1, first + count + 1, dtype=np.uint64)
    return mix_bits(origin + steps * np.uint64(0x9E3779B97F4A7C15))


def scatter(
    batches: Iterable[Batch], first: int, seed: int, buckets: int
) -> Iterator[tuple[int, bytes]]:
    """Deal out documents, of which the first has position `first`, as (bucket, message)."""

    def with_keys(position: int) -> Iterator[Batch]:
        for batch in batches:
            yield batch.append_column("key", to_arrow(shuffle_keys(position, len(batch), seed)))
            position += len(batch)

    return deal(with_keys(first), buckets)


def deal(batches: Iterable[Batch], buckets: int) -> Iterator[tuple[int, bytes]]:
    """The same for documents that have their `key`."""
    for keyed in Gatherer(_SCATTER_WEIGHT).gather(batches):
        keys = to_numpy(keyed["key"])
        order = np.argsort(keys)
        targets = (keys[order] >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)
        found, starts = np.unique(targets, return_index=True)
        for bucket, rows in zip(found.tolist(), np.split(order, starts[1:]), strict=True):
            for own in taken(keyed, rows):
                sink = io.BytesIO()
                with pa.ipc.new_stream(sink, keyed.schema) as stream:
                    stream.write_batch(own)
                yield bucket, sink.getvalue()


def opened(messages: Iterable[bytes]) -> Iterator[Batch]:
    return (pa.ipc.open_stream(message).read_next_batch() for message in messages)


def sort_bucket(messages: Iterable[bytes]) -> Iterator[Batch]:
    """The documents of one bucket by key, however its messages arrived."""
    received = list(opened(messages))
    if not received:
        return
    bucket = joined(received)
    del received
    order = np.argsort(to_numpy(bucket["key"]))
    bucket = bucket.drop_columns("key")
    for start, stop in runs(offsets_of(lengths_of(bucket)[order] + DOCUMENT_WEIGHT), BATCH_WEIGHT):
        yield from taken(bucket, order[start:stop])


def mix_bits(bits: U64) -> U64:
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
