"""Describe the shards that a mix draws from, and count each source's documents and tokens."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.dedup.hash_join import LeftOut, numbers_in
from bpe_spark.mixing.naming import SourceNames, matches
from bpe_spark.readers.batch import Batch, repeated, with_column
from bpe_spark.readers.options import condition_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import are_overlong, count_learned, cut_short
from bpe_spark.shards.provenance import FOLDER, read_loss, read_numbers, read_table
from bpe_spark.shards.shard import Shard
from bpe_spark.spark.runner import Runner, combined
from bpe_spark.storage import Location

_BY_PROVENANCE = SourceNames(frozenset(), frozenset(), {})


class Size(NamedTuple):
    """What a source has in a split, and the documents that it has lost for each reason."""

    documents: int = 0
    tokens: int = 0
    held_out: int = 0
    duplicate: int = 0
    excluded: int = 0
    filtered: int = 0
    overlong: int = 0
    truncated: int = 0  # which it still has
    copies: int = 1  # the most times that it holds one document, if it is a mix itself

    def plus(self, other: "Size") -> "Size":
        sums = Size(*map(sum, zip(self, other, strict=True)))
        return sums._replace(copies=max(self.copies, other.copies))


class SourceShard(NamedTuple):
    """A shard that a mix draws from, with the documents that it must leave out."""

    shard: Shard
    first: int  # the position of the shard's first document in its folder's split
    source: str | SourceNames = _BY_PROVENANCE  # of all its documents, or how to name each one's
    folder: int = 0  # its number in the mix
    folder_name: str | None = ""  # None for a mix, whose documents keep their folders' names
    address: int = 0  # of its first token, for an index
    copies: Mapping[str, int] = {}  # for a mix, `Size.copies` of each of its sources
    where: str | None = None
    left_out: tuple[LeftOut, ...] = ()
    rows: Layout | None = None  # the layout whose rows its conversations must fit
    truncates: bool = False
    draw: Location | None = None  # lists the drawn documents; with none, each is taken once
    drawn_tokens: int = 0

    def is_kept(self) -> Array:
        """Tell for each document whether the mix may take it."""
        is_kept = self._is_not_left_out() & self.meets_condition()
        return is_kept & ~self._fit_to_rows()[2] if self.rows else is_kept

    def meets_condition(self) -> Array:
        if self.where is None:
            return np.ones(self.shard.documents, bool)
        return matches(self.where, self.provenance(condition_of(self.where).fields))

    def lengths(self) -> I64:
        """Return the documents' lengths after any truncation."""
        return self._fit_to_rows()[0]

    def sources(self) -> tuple[list[str], I64]:
        """Return the sources' names, and each document's index into them."""
        if isinstance(self.source, str):
            return [self.source], np.zeros(self.shard.documents, np.int64)
        return self.source.of(self.provenance(self.source.columns))

    def provenance(self, columns: Collection[str]) -> Batch:
        """Read these columns of the provenance table, of which one may be the folder's name."""
        stored = {*columns} if self.folder_name is None else {*columns, "tokens"} - {FOLDER}
        rows = read_table(self.shard, sorted(stored))
        return self.with_folder(rows) if FOLDER in columns else rows

    def with_folder(self, rows: Batch) -> Batch:
        if self.folder_name is None:
            return rows
        return with_column(rows, FOLDER, repeated(self.folder_name, len(rows)))

    @property
    def is_plain(self) -> bool:
        """Whether the shard's totals give its size, so that no table need be read."""
        return isinstance(self.source, str) and not (self.left_out or self.rows or self.where)

    def sizes(self) -> Iterator[tuple[str, Size]]:
        whole = [(str(self.source), Size(self.shard.documents, self.shard.tokens))]
        most_copies = max(self.copies.values(), default=1)
        by_name = {} if isinstance(self.source, str) else self.copies
        for name, size in whole if self.is_plain else self._counted_sizes():
            yield name, size._replace(copies=by_name.get(name, most_copies))

    def _counted_sizes(self) -> Iterator[tuple[str, Size]]:
        (names, codes), (lengths, is_overlong, is_unfit) = self.sources(), self._fit_to_rows()
        is_there, meets_condition = self._is_not_left_out(), self.meets_condition()
        is_kept = is_there & meets_condition & ~is_unfit
        counts = {name: np.zeros(len(names), np.int64) for name in Size._fields}
        np.add.at(counts["documents"], codes[is_kept], 1)
        np.add.at(counts["tokens"], codes[is_kept], lengths[is_kept])
        np.add.at(counts["filtered"], codes[is_there & ~meets_condition], 1)
        np.add.at(counts["overlong"], codes[is_there & meets_condition & is_unfit], 1)
        np.add.at(counts["truncated"], codes[is_kept & is_overlong], 1)
        for left_out in self.left_out:
            np.add.at(counts[left_out.reason], codes[numbers_in(left_out)], 1)
        sizes = map(Size, *(column.tolist() for column in counts.values()))
        return ((name, size) for name, size in zip(names, sizes, strict=True) if any(size))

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


def source_shards_of(shards: Sequence[Shard], source: str | None = None) -> list[SourceShard]:
    """Describe a split's shards. With no `source`, each document's provenance names its own."""
    firsts = offsets_of([shard.documents for shard in shards])[:-1].tolist()
    return [
        SourceShard(shard, first, source or _BY_PROVENANCE, drawn_tokens=shard.tokens)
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
