"""Look up the rank of a pair of tokens, in two loads and with no probing.

The table is a perfect hash. A pair's key is its two IDs side by side. The key's hash picks a bucket
of a few pairs, and the bucket's seed was chosen to send each of them to a different entry. An entry
packs the key above the rank, so a pair that is no merge finds some other key there.

Most pairs are no merge, and the entries outgrow the processor's nearer caches. So a bucket also has
16 filter bits, one set for each of its pairs, and a pair whose bit is clear reads entry 0 instead.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, U32, offsets_of
from bpe_spark.kernels.intrinsics import choose, fold_multiply, get, prefetch, put, shift_right
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.tokenizer.encoder.memory import aligned_zeros
from bpe_spark.tokenizer.models.kinds import ID_BITS, MAX_MERGES, MAX_VOCAB_SIZE, RANK_BITS
from bpe_spark.tokenizer.models.subword import Model

NO_TOKEN, NO_RANK = MAX_VOCAB_SIZE, MAX_MERGES
_TIED = -1
_EMPTY = -1  # reads as NO_TOKEN twice, with NO_RANK
_SEEDS, _FILTER_BITS = 1 << 16, 16
_BUCKET_MIX, _ENTRY_MIX, _SEED_MIX = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x1B873593CC9E
_LOW_HALF = 0xFFFFFFFF


class MergeRanks(NamedTuple):
    """A model's merges, as tables from a pair to its rank and from a rank to its token."""

    buckets: U32  # the seed above the filter
    entries: I64
    merged_ids: I32  # by rank; _TIED if merges of that rank make different tokens
    tied: I64  # the keys of those, each above its token, in order
    byte_ids: I32  # by byte; NO_TOKEN if the vocabulary lacks it
    byte_ranks: I32  # by two bytes: every word starts with these look-ups, so they are direct


def build_merge_ranks(model: Model) -> MergeRanks:
    """Build the tables. A merge that is listed twice has its last rank."""
    pairs = model.pairs
    keys, last = np.unique((pairs[:, 0] << ID_BITS | pairs[:, 1])[::-1], return_index=True)
    merges = len(pairs) - 1 - last
    ranks = np.array(model.ranks, np.int64)[merges]
    merged_ids = np.array(model.merged_ids, np.int32)
    made = merged_ids[merges]
    merged_ids[ranks[merged_ids[ranks] != made]] = _TIED
    tied = (keys << ID_BITS | made)[merged_ids[ranks] == _TIED]
    byte_ids = np.array([model.ids.get(bytes([byte]), NO_TOKEN) for byte in range(256)], np.int32)

    byte_of = np.full(len(model.tokens), -1)
    byte_of[byte_ids[byte_ids != NO_TOKEN]] = np.flatnonzero(byte_ids != NO_TOKEN)
    left, right = byte_of[pairs].T
    of_bytes = np.flatnonzero((left >= 0) & (right >= 0))
    byte_ranks = np.full(1 << 16, NO_RANK, np.int32)
    byte_ranks[left[of_bytes] << 8 | right[of_bytes]] = of_bytes

    buckets, entries = _perfect_hash(keys, ranks)
    return MergeRanks(buckets, entries, merged_ids, tied, byte_ids, byte_ranks)


def _perfect_hash(keys: I64, ranks: I64) -> tuple[U32, I64]:
    """Return the buckets and entries for these keys. Both grow until every bucket has a seed."""
    # The same arithmetic as in `_bucket_of`; NumPy's products wrap as the kernel's do.
    hashes = keys * _BUCKET_MIX >> 32 & _LOW_HALF
    count, size = len(keys) // 4 + 1, len(keys) * 9 // 8 + 16
    while True:
        homes = hashes * count >> 32
        buckets, entries = np.zeros(count, np.uint32), aligned_zeros(size, np.int64)
        np.bitwise_or.at(buckets, homes, (1 << hashes % _FILTER_BITS).astype(np.uint32))
        entries[:] = _EMPTY
        items = (keys << RANK_BITS | ranks)[np.argsort(homes)]
        sizes = np.bincount(homes, minlength=count)
        if _place_buckets(items, offsets_of(sizes), np.argsort(-sizes), buckets, entries):
            return buckets, entries
        count, size = count * 2 + 1, size * 2


@inline
def _entry_index(key: int, seed: int, size: int) -> int:
    return (fold_multiply(key, _ENTRY_MIX + seed * _SEED_MIX) & _LOW_HALF) * size >> 32


@inline
def pair_key(left: int, right: int) -> int:
    return left << ID_BITS | right


@inline
def _bucket_of(table: MergeRanks, key: int) -> tuple[int, int]:
    hashed = shift_right(key * _BUCKET_MIX, 32)
    return hashed * len(table.buckets) >> 32, hashed


@inline
def prefetch_pair(table: MergeRanks, key: int) -> None:
    """Start fetching the bucket that `entry_of` will read."""
    prefetch(table.buckets, _bucket_of(table, key)[0])


@inline
def entry_of(table: MergeRanks, key: int) -> int:
    """Return the index of the only entry that may hold the key."""
    index, hashed = _bucket_of(table, key)
    bucket = get(table.buckets, index)
    maybe = bucket >> (hashed & _FILTER_BITS - 1) & 1
    return choose(maybe, _entry_index(key, bucket >> _FILTER_BITS, len(table.entries)), 0)


@inline
def rank_at(table: MergeRanks, index: int, key: int) -> int:
    """Return the rank in this entry if it holds the key, and else NO_RANK."""
    entry = get(table.entries, index)
    return choose(shift_right(entry, RANK_BITS) == key, entry & NO_RANK, NO_RANK)


@inline
def merged_token(table: MergeRanks, rank: int, left: int, right: int) -> int:
    """Return the token that a merge makes. Merges that share a rank need a binary search."""
    token = get(table.merged_ids, rank)
    if token != _TIED:
        return token
    low, high = 0, len(table.tied) - 1
    while low < high:
        middle = (low + high) >> 1
        if get(table.tied, middle) >> ID_BITS < pair_key(left, right):
            low = middle + 1
        else:
            high = middle
    return get(table.tied, low) & NO_TOKEN


@kernel
def _place_buckets(items: I64, starts: I64, order: I64, buckets: U32, entries: I64) -> bool:
    """Find each bucket a seed, the fullest first. Return False if one has none."""
    for turn in range(len(order)):
        bucket = get(order, turn)
        first, end = get(starts, bucket), get(starts, bucket + 1)
        seed, item = get(buckets, bucket) >> _FILTER_BITS, first
        while item < end:
            index = _entry_index(shift_right(get(items, item), RANK_BITS), seed, len(entries))
            if get(entries, index) == _EMPTY:
                put(entries, index, get(items, item))
                item += 1
                continue
            while item > first:
                item -= 1
                index = _entry_index(shift_right(get(items, item), RANK_BITS), seed, len(entries))
                put(entries, index, _EMPTY)
            seed += 1
            if seed == _SEEDS:
                return False
        put(buckets, bucket, get(buckets, bucket) | seed << _FILTER_BITS)
    return True
