"""Find the documents whose hash is in a list or has come before, on the executors.

Two shuffles do it, so the driver never sees a document. The first brings equal 128-bit hashes
together. The second sends each match back to its *owner*, an input split or a shard, as a file of
documents' numbers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from bpe_spark.arrays import I64, Array, Texts
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, write_recorded

LISTED = -1  # in place of an owner: what matches this is left out
HASHES_PER_PARTITION = 1 << 22
HASH = np.dtype([("high", "<u8"), ("low", "<u8")])
_ENTRY = np.dtype([*HASH.descr, ("owner", "<i4"), ("document", "<i8"), ("is_match", "?")])
_SENT_AT_ONCE = 1 << 20
Messages = Iterable[tuple[int, Any]]


class Hashed(NamedTuple):
    """The hashes of some documents of one owner."""

    owner: int
    documents: I64  # their numbers
    hashes: Array


Hashing = Callable[[], Iterable[Hashed]]


Matches = dict[int, FileRecord]  # by owner


def hashes_of(texts: Texts) -> Array:
    data, bounds = texts.data.data, pairwise(texts.offsets.tolist())
    return np.frombuffer(
        b"".join([xxh3_128_digest(data[start:end]) for start, end in bounds]), HASH
    )


class LeftOut(NamedTuple):
    """A file of the numbers of documents to drop. `reason` names the count that they add to."""

    reason: str
    file: Location


def numbers_in(left_out: LeftOut) -> I64:
    return np.frombuffer(left_out.file.read_bytes(), "<i8")


def is_among(numbers: I64, first: int, count: int) -> Array:
    """Tell which of `count` documents, from number `first` on, are in the sorted `numbers`."""
    start, stop = numbers.searchsorted([first, first + count])
    is_present = np.zeros(count, bool)
    is_present[numbers[start:stop] - first] = True
    return is_present


class HashJoin(NamedTuple):
    """The three stages of the join: `send`, `send_matches` and `write_matches`.

    A document matches if its hash is listed. With `keeps_first`, it also matches if a document with
    a lower owner or number has the same hash.
    """

    keeps_first: bool
    partitions: int
    work: Location
    name: str

    def send(self, hashings: Iterable[Hashing]) -> Messages:
        """Send each hash to the partition where its equals meet."""
        for entries in _gathered(hashed for hashing in hashings for hashed in hashing()):
            # A text that comes a billion times would otherwise fill one partition.
            entries["is_match"] = self._are_matches(entries)
            scattered = entries["document"].astype(np.uint64)
            keys = np.where(entries["is_match"], scattered, entries["low"])
            yield from _messages(entries, keys % np.uint64(self.partitions))

    def send_matches(self, partition: int, messages: Messages) -> Messages:
        """Find a partition's matches, and send each to its owner's partition."""
        entries = _received([message for _, message in messages])
        matches = entries[entries["is_match"] | self._are_matches(entries)]
        yield from _messages(matches, matches["owner"] % self.partitions)

    def write_matches(self, partition: int, messages: Messages) -> Matches:
        """Write a file for each owner, with the sorted numbers of its matched documents."""
        matches = _received([message for _, message in messages])
        return {
            owner: write_recorded(self.work, f"{self.name}/{owner}", np.sort(numbers).tobytes())
            for owner, numbers in _grouped(matches["document"], matches["owner"])
        }

    def _are_matches(self, entries: Array) -> Array:
        rows = _possible_repeats(entries["high"])
        keys = [entries[name][rows] for name in ("document", "owner", "low", "high")]
        rows = rows[np.lexsort(keys)]
        high, low, is_listed = (
            entries["high"][rows],
            entries["low"][rows],
            entries["owner"][rows] < 0,
        )
        is_first = np.ones(len(rows), bool)
        is_first[1:] = (high[1:] != high[:-1]) | (low[1:] != low[:-1])
        follows_listed = is_listed[is_first][np.cumsum(is_first) - 1]
        are_matches = np.zeros(len(entries), bool)
        are_matches[rows] = ~is_listed & (~is_first if self.keeps_first else follows_listed)
        return are_matches


def _possible_repeats(values: Array) -> I64:
    """Find the values that recur. Few do, so this saves sorting them all by four keys."""
    order = np.argsort(values)
    is_equal = values[order[1:]] == values[order[:-1]]
    is_repeated = np.zeros(len(values), bool)
    is_repeated[1:] |= is_equal
    is_repeated[:-1] |= is_equal
    return order[is_repeated]


def _gathered(batches: Iterable[Hashed]) -> Iterator[Array]:
    pending, count = [], 0
    for owner, documents, hashes in batches:
        entries = np.zeros(len(hashes), _ENTRY)
        entries["high"], entries["low"] = hashes["high"], hashes["low"]
        entries["owner"], entries["document"] = owner, documents
        pending.append(entries)
        if (count := count + len(entries)) >= _SENT_AT_ONCE:
            yield np.concatenate(pending)
            pending, count = [], 0
    if count:
        yield np.concatenate(pending)


def _grouped(values: Array, keys: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(keys)
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(values[order], starts[1:]), strict=False)


def _messages(entries: Array, partitions: Array) -> Messages:
    return ((partition, group.tobytes()) for partition, group in _grouped(entries, partitions))


def _received(messages: Sequence[bytes]) -> Array:
    return np.frombuffer(b"".join(messages), _ENTRY)
