"""Random access to a folder of shards, in the shape of a PyTorch dataset."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.formats.base import ReadTokens
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.provenance import Provenance, read_ends, read_provenance
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.storage.manifest import verify_sizes


class ShardReader:
    """The documents of one split, or with `sequence_length` its tokens in windows of that length.

    An item is a dict of two int64 arrays, `input_ids` and `attention_mask`. Windows run across
    documents and shards; the last is padded, and its mask is 0 there.

    Local files are memory-mapped when first read. Parquet is decoded a row group at a time, and a
    remote folder is read by ranges. A pickled reader holds no tokens.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        split: str = "train",
        sequence_length: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if sequence_length is not None and sequence_length < 1:
            raise BpeSparkError(f"sequence_length must be at least 1, not {sequence_length}.")
        opened = ShardFolder.open(Location.of(folder, storage_options))
        if split not in opened.manifest["splits"]:
            raise BpeSparkError(
                f"{opened.location} has no split {split!r}. "
                f"Choose from {', '.join(opened.manifest['splits'])}."
            )
        verify_sizes(opened.location, opened.manifest["files"])
        self.sequence_length = sequence_length
        self.layout = opened.layout
        self._shards = opened.shards(split)
        self._document_offsets = offsets_of([shard.documents for shard in self._shards])
        self._token_offsets = offsets_of([shard.tokens for shard in self._shards])
        self._readers: dict[int, ReadTokens] = {}
        self._ends: dict[int, I64] = {}

    @property
    def documents(self) -> int:
        return int(self._document_offsets[-1])

    @property
    def tokens(self) -> int:
        return int(self._token_offsets[-1])

    def __len__(self) -> int:
        if self.sequence_length is None:
            return self.documents
        return -(-self.tokens // self.sequence_length)

    def __getitem__(self, index: int) -> dict[str, I64]:
        start, stop = self._span(index)
        fill = self.layout.pad_id if self.layout.pack else self.layout.eos_id
        input_ids = np.full(self.sequence_length or stop - start, fill or 0, np.int64)
        np.concatenate(list(self._read(start, stop)), out=input_ids[: stop - start])
        attention_mask = np.zeros_like(input_ids)
        attention_mask[: stop - start] = 1
        return {"input_ids": input_ids, "attention_mask": attention_mask}

    def __iter__(self) -> Iterator[dict[str, I64]]:
        return (self[index] for index in range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_readers": {}, "_ends": {}}

    def provenance(self, index: int) -> Provenance:
        """The file, line and ID of a document, or of the one in which a window starts."""
        shard, token = _locate(self._token_offsets, self._span(index)[0])
        document = int(np.searchsorted(self._ends_in(shard), token, "right"))
        return read_provenance(self._shards[shard], document)

    def _span(self, index: int) -> tuple[int, int]:
        """Where an item lies among all tokens of the split."""
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"There is no item {index} among {len(self)}.")
        index %= len(self)
        if length := self.sequence_length:
            return index * length, min((index + 1) * length, self.tokens)
        shard, document = _locate(self._document_offsets, index)
        ends, before = self._ends_in(shard), int(self._token_offsets[shard])
        return before + (int(ends[document - 1]) if document else 0), before + int(ends[document])

    def _read(self, start: int, stop: int) -> Iterator[Array]:
        while start < stop:
            shard, first = _locate(self._token_offsets, start)
            count = min(stop - start, self._shards[shard].tokens - first)
            if shard not in self._readers:
                self._readers[shard] = FORMATS[self.layout.format]().reader(self._shards[shard])
            yield self._readers[shard](first, first + count)
            start += count

    def _ends_in(self, shard: int) -> I64:
        if shard not in self._ends:
            self._ends[shard] = read_ends(self._shards[shard])
        return self._ends[shard]


def _locate(offsets: I64, position: int) -> tuple[int, int]:
    """The shard that holds a position, and the position within it."""
    shard = int(np.searchsorted(offsets, position, "right")) - 1
    return shard, position - int(offsets[shard])
