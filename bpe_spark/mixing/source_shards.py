"""Describe the shards that a mix samples from, and count each source's documents and tokens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.dedup.hash_join import LeftOut, numbers_in
from bpe_spark.readers.batch import joined, to_numpy
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import are_overlong, count_learned, cut_short
from bpe_spark.shards.provenance import read_loss, read_numbers, read_rows
from bpe_spark.shards.shard import Shard
from bpe_spark.spark.runner import Runner, combined


class Size(NamedTuple):
    """What a source has in a split, and the documents that it has lost for each reason."""

    documents: int = 0
    tokens: int = 0
    held_out: int = 0
    duplicate: int = 0
    overlong: int = 0
    truncated: int = 0  # which it still has

    def plus(self, other: "Size") -> "Size":
        return Size(*map(sum, zip(self, other, strict=True)))


class SourceShard(NamedTuple):
    """A shard that a mix samples from, with the documents that it must leave out."""

    shard: Shard
    folder: int  # its number in the mix
    first: int  # the position of the shard's first document in that folder's split
    source: str | None = None  # of all its documents, or None to use their provenance
    left_out: tuple[LeftOut, ...] = ()
    rows: Layout | None = None  # the layout whose rows its conversations must fit
    truncates: bool = False

    def is_kept(self) -> Array:
        """Tell for each document whether the mix may take it."""
        return (
            self._is_not_left_out() & ~self._fit_to_rows()[2]
            if self.rows
            else self._is_not_left_out()
        )

    def lengths(self) -> I64:
        """Return the documents' lengths after any truncation."""
        return self._fit_to_rows()[0]

    def _is_not_left_out(self) -> Array:
        kept = np.ones(self.shard.documents, bool)
        for left_out in self.left_out:
            kept[numbers_in(left_out)] = False
        return kept

    def _fit_to_rows(self) -> tuple[I64, Array, Array]:
        """Return the lengths, which documents are overlong, and which of those cannot be kept."""
        if self.rows is None:
            none = np.zeros(self.shard.documents, bool)
            return read_numbers(self.shard, "tokens")[0], none, none
        loss, lengths = read_loss(self.shard)
        is_overlong = are_overlong(loss, lengths, self.rows)
        if not self.truncates:
            return lengths, is_overlong, is_overlong
        loss, lengths = cut_short(loss, lengths, self.rows)
        is_useless = (
            (count_learned(loss, lengths) == 0) & self.rows.has_mask & self.shard.layout.has_mask
        )
        return lengths, is_overlong, is_overlong & is_useless

    def sources(self) -> tuple[list[str], I64]:
        """Return the sources' names, and each document's index into them."""
        if self.source is not None:
            return [self.source], np.zeros(self.shard.documents, np.int64)
        rows = joined(list(read_rows(self.shard, 0, self.shard.documents, ["source"])))
        coded = rows["source"].dictionary_encode()
        return coded.dictionary.to_pylist(), to_numpy(coded.indices).astype(np.int64)

    @property
    def is_plain(self) -> bool:
        """Whether the shard's totals give its size, so that no table need be read."""
        return self.source is not None and not self.left_out and not self.rows

    def sizes(self) -> Iterator[tuple[str, Size]]:
        if self.is_plain:
            yield str(self.source), Size(self.shard.documents, self.shard.tokens)
            return
        (names, codes), (lengths, is_overlong, is_unfit) = self.sources(), self._fit_to_rows()
        is_candidate = self._is_not_left_out()
        is_kept = is_candidate & ~is_unfit
        counts = {name: np.zeros(len(names), np.int64) for name in Size._fields}
        np.add.at(counts["documents"], codes[is_kept], 1)
        np.add.at(counts["tokens"], codes[is_kept], lengths[is_kept])
        np.add.at(counts["overlong"], codes[is_candidate & is_unfit], 1)
        np.add.at(counts["truncated"], codes[is_kept & is_overlong], 1)
        for left_out in self.left_out:
            np.add.at(counts[left_out.reason], codes[numbers_in(left_out)], 1)
        yield from zip(
            names, map(Size, *(column.tolist() for column in counts.values())), strict=True
        )


def source_shards_of(
    shards: Sequence[Shard], folder: int = 0, source: str | None = None
) -> list[SourceShard]:
    firsts = offsets_of([shard.documents for shard in shards])[:-1].tolist()
    return [
        SourceShard(shard, folder, first, source)
        for shard, first in zip(shards, firsts, strict=True)
    ]


def sizes_by_split(
    source_shards: Iterable[tuple[str, SourceShard]],
) -> Iterator[tuple[tuple[str, str], Size]]:
    return (
        ((split, name), size)
        for split, source_shard in source_shards
        for name, size in source_shard.sizes()
    )


SourceShards = dict[str, list[SourceShard]]  # by split
Sizes = dict[str, dict[str, Size]]  # by split, then by source


def source_stats(runner: Runner, source_shards: Mapping[str, list[SourceShard]]) -> Sizes:
    """Add up each source's size in each split, on the executors if tables must be read."""
    items = [(split, shard) for split, shards in source_shards.items() for shard in shards]
    if all(source_shard.is_plain for _, source_shard in items):
        totals = list(combined(sizes_by_split(items), Size.plus))
    else:
        (totals,) = runner.shuffle(
            "Counting documents", sizes_by_split, items, 1, lambda _, sums: list(sums), 1, Size.plus
        )
    sizes: Sizes = {split: {} for split in source_shards}
    for (split, source), size in sorted(totals):
        sizes[split][source] = size
    return sizes
