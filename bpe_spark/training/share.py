"""Which words of the tables each slice loads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bpe_spark.storage import Location
from bpe_spark.words.block import WordBlock

if TYPE_CHECKING:
    from bpe_spark.training.slice import Allocator, Slice
    from bpe_spark.words.parquet import RowGroup

# With fewer row groups than this for each slice, whole ones would share out unevenly.
_GROUPS_PER_SLICE = 8


@dataclass(frozen=True)
class Share:
    """Row groups by file, and of those every `stride`-th row from `first_row` on."""

    groups: dict[Location, list[int]]
    tokens: int
    min_word_count: int
    first_row: int = 0
    stride: int = 1

    def load(self, allocate: "Allocator | None" = None) -> "Slice":
        from bpe_spark.training.slice import Slice, in_memory

        pruned_bytes = 0

        def kept_blocks() -> Iterator[WordBlock]:
            nonlocal pruned_bytes
            for block in self._blocks():
                kept = block.where(block.counts >= self.min_word_count)
                pruned_bytes += 0 if kept is block else block.text_bytes - kept.text_bytes
                yield kept

        loaded = Slice.build(WordBlock.join(kept_blocks()), self.tokens, allocate or in_memory)
        loaded.totals["pruned_text_bytes"] = pruned_bytes
        return loaded

    def _blocks(self) -> Iterator[WordBlock]:
        from bpe_spark.words.parquet import read_words

        for location, groups in self.groups.items():
            for block in read_words(location, groups):
                yield block.where(np.arange(len(block)) % self.stride == self.first_row)


class Shares:
    def __init__(self, files: Sequence[Location], tokens: int, min_word_count: int) -> None:
        from bpe_spark.words.parquet import row_groups

        self._groups = sorted(row_groups(files), key=lambda group: -group.nbytes)
        self._tokens, self._min_word_count = tokens, min_word_count
        self.nbytes = sum(group.nbytes for group in self._groups)

    def deal(self, slices: int) -> list[Share]:
        if len(self._groups) < _GROUPS_PER_SLICE * slices:
            return [self._share(self._groups, index, slices) for index in range(slices)]
        return [self._share(self._groups[index::slices], 0, 1) for index in range(slices)]

    def _share(self, groups: list["RowGroup"], first_row: int, stride: int) -> Share:
        by_file: dict[Location, list[int]] = {}
        for group in groups:
            by_file.setdefault(group.file, []).append(group.number)
        return Share(by_file, self._tokens, self._min_word_count, first_row, stride)
