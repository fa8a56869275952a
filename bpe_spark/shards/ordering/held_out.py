"""Leave out of training each document whose text some source holds out for validation.

Two shuffles do it, so the driver never sees a document. The first brings together the 128-bit
hashes of equal texts. The second sends each match back to its shard. Texts are compared, and not
IDs, since dropout gives one text many spellings.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from bpe_spark.arrays import Array
from bpe_spark.shards.batches import unframe
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.ordering.pools import Pool
from bpe_spark.shards.shard import Shard
from bpe_spark.storage import Location
from bpe_spark.tokenizer.tokenizer import Tokenizer

HELD_OUT = -1  # in place of a pool's number
HASHES_PER_PARTITION = 1 << 22
_ENTRY = np.dtype([("hash", "S16"), ("pool", "<i4"), ("document", "<i8"), ("tokens", "<i8")])
Messages = Iterable[tuple[int, bytes]]


def send_hashes(serialized: Any, partitions: int, shards: Iterable[tuple[int, Shard]]) -> Messages:
    """Each shard comes with its pool's number. `serialized` is the tokenizer, as it is shared."""
    tokenizer = Tokenizer.deserialize(serialized.value)
    for pool, shard in shards:
        entries = np.concatenate(list(_entries(tokenizer, pool, OpenShard(shard))))
        leading_bits = np.ascontiguousarray(entries["hash"]).view("<u4")[::4]
        yield from _messages(entries, leading_bits % partitions)


def send_matches(partition: int, messages: Messages) -> Messages:
    entries = _received(messages)
    is_held_out = entries["pool"] == HELD_OUT
    matches = entries[~is_held_out & np.isin(entries["hash"], entries["hash"][is_held_out])]
    return _messages(matches, matches["pool"])


def without_matches(pools: Sequence[Pool], work: Location, number: int, messages: Messages) -> Pool:
    pool, matches = pools[number], _received(messages)
    if not len(matches):
        return pool
    left_out = work / f"left-out/{number}"
    left_out.write_bytes(np.sort(matches["document"]).tobytes())
    return pool._replace(
        documents=pool.documents - len(matches),
        tokens=pool.tokens - int(matches["tokens"].sum()),
        left_out=left_out,
    )


def _entries(tokenizer: Tokenizer, pool: int, shard: OpenShard) -> Iterator[Array]:
    for start, stop in shard.runs(0, shard.shard.documents):
        tokens, offsets = shard.documents(start, stop)
        texts = tokenizer.decode_texts(*unframe(tokens, offsets, shard.shard.layout))
        entries = np.empty(stop - start, _ENTRY)
        entries["hash"] = list(map(xxh3_128_digest, texts.to_list()))
        entries["pool"], entries["document"] = pool, np.arange(start, stop)
        entries["tokens"] = np.diff(offsets)
        yield entries


def _messages(entries: Array, targets: Array) -> Messages:
    order = np.argsort(targets)
    found, starts = np.unique(targets[order], return_index=True)
    for target, rows in zip(found.tolist(), np.split(order, starts[1:]), strict=False):
        yield target, entries[rows].tobytes()


def _received(messages: Messages) -> Array:
    return np.frombuffer(b"".join(message for _, message in messages), _ENTRY)
