"""Put a mix's documents in order, from their hashes and lengths alone.

A source is an endless stream. Each *pass* has all its documents once, sorted by a key that comes
from the seed, the pass and the document's hash. The passes that earlier stages took of a document
are skipped. A document is then *due* at

    the tokens before it in its stream ÷ its source's share

and the mix is all documents in that order, as long as they are due before its budget. With shares
of 3/4 and 1/4, and documents of 30 tokens, those of source A are due at 0, 40, 80, 120 and those of
B at 0, 120. A budget of 100 gives A B A A. The budget is not in the formula, so a shorter mix is a
prefix of a longer one. Nor are the other sources, so they cannot change what this one gives.

Three shuffles of small entries do this, so the driver never sees a document:

    by hash     counts how often each document has been given   `send_documents`, `count_given`
    by key      sorts each pass of each stream                  `send_passes`, `sort_passes`
    by shard    lists each shard's drawn documents              `send_due`, `write_draws`
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, U64, Array, mix_bits, offsets_of
from bpe_spark.mixing.source_shards import SourceShard
from bpe_spark.shards.batches import runs
from bpe_spark.shards.keys import hashes_in
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.shuffle import GOLDEN_GAMMA
from bpe_spark.spark.runner import Keyed
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, write_recorded

# `key` is first a document's hash, then its key in one pass, and at last its key in the mix.
# `owner` numbers its source shard. `pass` is at first the next pass that the document is in.
ENTRY = np.dtype(
    [
        *[("key", "<u8"), ("tokens", "<i8"), ("document", "<u4")],
        *[("owner", "<i4"), ("stream", "<i4"), ("pass", "<i4")],
    ]
)
DRAWN = np.dtype([("document", "<i8"), ("key", "<u8")])
VALIDATION = 0  # the number of the stream that has the validation documents of all sources
ENTRIES_PER_PARTITION = 1 << 20
_GIVEN = -1  # in place of an owner: an earlier stage has this document
# A source shard with its number and split, or a shard of an earlier stage.
Listed = tuple[int, str, SourceShard] | Shard


class Candidates(NamedTuple):
    """A file of entries, and for each stream the tokens that were given, and those seen."""

    file: Location | None
    given: I64
    seen: I64


class SortedRange(NamedTuple):
    """A file with one range of keys of all passes, and its tokens in each pass of each stream."""

    file: Location
    streams: Array
    passes: Array
    tokens: I64


class ShardDraw(NamedTuple):
    """The file of a source shard's `DRAWN` documents, in their order there, and their tokens."""

    file: FileRecord
    tokens: int


class Draws(NamedTuple):
    """Some source shards' draws, and each stream's documents, tokens and most copies of one."""

    by_owner: dict[int, ShardDraw]
    totals: I64


@dataclass(frozen=True)
class Order:
    """The tasks of the three shuffles. A dry run has no `work` folder, and runs only the first."""

    streams: Mapping[str, int]  # the number of each source with a weight, from 1
    seed: int
    partitions: int
    work: Location | None

    @property
    def keys_per_token(self) -> int:
        """The keys in the mix that each token of the budget spans. No two documents share one."""
        return 2 * (len(self.streams) + 1)

    def send_documents(self, items: Iterable[Listed]) -> Keyed:
        """Send the documents of source shards and of earlier stages to where equal ones meet."""
        for entries in _gathered(
            _given_in(item) if isinstance(item, Shard) else self._documents_in(*item)
            for item in items
        ):
            yield from _messages(entries, entries["key"] % np.uint64(self.partitions))

    def count_given(self, partition: int, messages: Keyed) -> Candidates:
        """Find each document's next pass, and give equal documents different hashes."""
        entries = _received(messages)
        is_given = entries["owner"] == _GIVEN
        given, entries = np.sort(entries["key"][is_given]), entries.compress(~is_given)
        entries = entries.take(np.argsort(entries["key"]))
        hashes = entries["key"].copy()
        entries["pass"] = given.searchsorted(hashes, "right") - given.searchsorted(hashes)
        _, counts = _equal_runs(hashes)
        if len(repeated := np.flatnonzero(np.repeat(counts > 1, counts))):
            entries[repeated] = self._told_apart(entries[repeated], counts[counts > 1])
        file = self._write(f"candidates-{partition}", entries) if self.work else None
        tokens, passes = entries["tokens"], entries["pass"]
        sums = (self._sums(entries, tokens * times) for times in (passes, passes > 0))
        return Candidates(file, *sums)

    def send_passes(self, passes: I64, files: Iterable[Location]) -> Keyed:
        """Send an entry for each pass of each document. `passes` is where each stream may end."""
        for entries in map(_read, files):
            counts = np.maximum(passes[entries["stream"]] - entries["pass"], 0)
            for start, stop in runs(offsets_of(counts), ENTRIES_PER_PARTITION):
                copies = entries[start:stop].repeat(counts[start:stop])
                copies["pass"] += _places_in_runs(counts[start:stop])
                copies["key"] = self._keys(copies)
                top_bits = copies["key"] >> np.uint64(32)
                yield from _messages(copies, top_bits * np.uint64(self.partitions) >> np.uint64(32))

    def sort_passes(self, partition: int, messages: Keyed) -> SortedRange:
        entries = _received(messages)
        order = np.argsort(entries["key"])
        order = order[np.lexsort([_narrowed(entries[name])[order] for name in ("pass", "stream")])]
        entries = entries.take(order)
        starts, counts = _equal_runs(entries["stream"], entries["pass"])
        before, firsts = offsets_of(entries["tokens"]), entries[starts]
        file = self._write(f"sorted-{partition}", entries)
        tokens = before[starts + counts] - before[starts]
        return SortedRange(file, firsts["stream"], firsts["pass"], tokens)

    def send_due(self, shares: Array, ends: Array, ranges: Iterable[tuple[Location, I64]]) -> Keyed:
        """Send the documents that are due before their streams' `ends` back to their shards.

        Each range comes with its `tokens_before`.
        """
        for file, firsts in ranges:
            entries = _read(file)
            starts, counts = _equal_runs(entries["stream"], entries["pass"])
            before = offsets_of(entries["tokens"])[:-1]
            before += np.repeat(firsts - before[starts], counts)
            # In halves of a token, and never rounded down, so that floats change no outcome.
            due = np.floor(2 * before / shares[entries["stream"]] * (1 + 2**-50))
            is_drawn = due < 2 * ends[entries["stream"]]
            entries, due = entries.compress(is_drawn), due[is_drawn].astype(np.int64)
            entries["key"] = due * (len(self.streams) + 1) + entries["stream"]
            yield from _messages(entries, entries["owner"] % self.partitions)

    def write_draws(self, _: int, messages: Keyed) -> Draws:
        assert self.work
        entries = _received(messages)
        places = entries["owner"].astype(np.int64) << 32 | entries["document"]
        order = np.argsort(places)
        entries, (starts, copies) = entries.take(order), _equal_runs(places[order])
        totals = np.stack([self._sums(entries, n) for n in (1, entries["tokens"], 0)])
        np.maximum.at(totals[2], entries["stream"][starts], copies)
        drawn, by_owner = np.empty(len(entries), DRAWN), {}
        drawn["document"], drawn["key"] = entries["document"], entries["key"]
        for start, stop in pairwise([*_equal_runs(entries["owner"])[0].tolist(), len(entries)]):
            owner, tokens = int(entries["owner"][start]), int(entries["tokens"][start:stop].sum())
            file = write_recorded(self.work, f"order/drawn-{owner}", drawn[start:stop].tobytes())
            by_owner[owner] = ShardDraw(file, tokens)
        return Draws(by_owner, totals)

    def _documents_in(self, owner: int, split: str, source_shard: SourceShard) -> Array:
        entries = np.zeros(source_shard.shard.documents, ENTRY)
        entries["key"], entries["tokens"] = hashes_in(source_shard.shard), source_shard.lengths()
        entries["owner"], entries["document"] = owner, np.arange(len(entries))
        if split == "train":
            names, codes = source_shard.sources()
            entries["stream"] = np.array([self.streams.get(name, -1) for name in names])[codes]
        else:  # so that it never meets an equal document from training
            entries["key"], entries["stream"] = ~entries["key"], VALIDATION
        return entries.compress(source_shard.is_kept() & (entries["stream"] >= 0))

    def _told_apart(self, entries: Array, counts: I64) -> Array:
        """Rehash runs of equal documents, and share out the times that they have been given.

        What is left over goes to those with the lowest keys, since a stage takes those first.
        """
        entries = entries[np.lexsort([entries[name] for name in ("document", "owner", "key")])]
        hashes, places = entries["key"].copy(), _places_in_runs(counts)
        entries["key"] += places.astype(np.uint64) * GOLDEN_GAMMA
        entries["pass"], left_over = np.divmod(entries["pass"], np.repeat(counts, counts))
        entries = entries[np.lexsort([self._keys(entries), hashes])]
        entries["pass"] += places < left_over
        return entries

    def _keys(self, entries: Array) -> U64:
        """Return each entry's key in its pass. The seed has no say in the validation split."""
        seed = mix_bits(np.array([self.seed], np.uint64)) * (entries["stream"] != VALIDATION)
        salts = mix_bits(seed + (entries["pass"] + 1).astype(np.uint64) * GOLDEN_GAMMA)
        return mix_bits(entries["key"] ^ salts)

    def _sums(self, entries: Array, values: Array | int) -> I64:
        sums = np.zeros(len(self.streams) + 1, np.int64)
        np.add.at(sums, entries["stream"].astype(np.intp), np.ascontiguousarray(values))
        return sums

    def _write(self, name: str, entries: Array) -> Location:
        assert self.work
        (file := self.work / f"order/{name}").write_bytes(entries.tobytes())
        return file


def tokens_before(ranges: list[SortedRange]) -> list[I64]:
    """For each pass in each range of keys, count the tokens before it in its stream."""
    streams, passes, tokens = map(np.concatenate, list(zip(*ranges, strict=True))[1:])
    order = np.lexsort([passes, streams])  # which keeps the ranges in order
    (starts, counts), sums = _equal_runs(streams[order]), offsets_of(tokens[order])[:-1]
    before = np.empty_like(sums)
    before[order] = sums - np.repeat(sums[starts], counts)
    return np.split(before, offsets_of([len(one.tokens) for one in ranges])[1:-1])


def _given_in(table: Shard) -> Array:
    entries = np.zeros(table.documents, ENTRY)
    entries["key"], entries["owner"] = hashes_in(table), _GIVEN
    return entries


def _equal_runs(*columns: Array) -> tuple[I64, I64]:
    """Return the start and the length of each run of equal rows."""
    is_first = np.arange(len(columns[0])) == 0
    for column in columns:
        is_first[1:] |= column[1:] != column[:-1]
    starts = np.flatnonzero(is_first)
    return starts, np.diff(starts, append=len(is_first))


def _places_in_runs(counts: I64) -> I64:
    """Number each run's items from 0: runs of 2 and 3 give 0 1 0 1 2."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], counts)


def _narrowed(numbers: Array) -> Array:
    """Use the narrowest type, since NumPy sorts those of up to 16 bits in linear time."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def _gathered(parts: Iterable[Array]) -> Iterator[Array]:
    """Join small shards' entries, so that the messages are not tiny."""
    pending = bytearray()
    for part in parts:
        pending += part.data
        if len(pending) >= ENTRIES_PER_PARTITION * ENTRY.itemsize:
            yield np.frombuffer(pending, ENTRY)
            pending = bytearray()
    yield np.frombuffer(pending, ENTRY)


def _messages(entries: Array, partitions: Array) -> Keyed:
    order = np.argsort(_narrowed(partitions), kind="stable")
    entries, partitions = entries.take(order), partitions[order]
    for start, count in zip(*_equal_runs(partitions), strict=True):
        yield int(partitions[start]), entries[start : start + count].tobytes()


def _received(messages: Keyed) -> Array:
    return np.frombuffer(b"".join(message for _, message in messages), ENTRY)


def _read(file: Location) -> Array:
    return np.frombuffer(file.read_bytes(), ENTRY)
