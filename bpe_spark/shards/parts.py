"""Parts: encoded documents that wait in the work folder until the shards have been cut.

A part is an Arrow IPC file of batches. The driver knows it only as a list of blocks: runs of whole
documents, small against a shard, between which it may cut. Best-fit packs a block at a time.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

import numpy as np
import pyarrow as pa
import xxhash

from bpe_spark.arrays import I64, Texts, offsets_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.shards.batches import (
    DOCUMENT_WEIGHT,
    Batch,
    Gatherer,
    lengths_of,
    runs,
    to_arrow,
    to_numpy,
    tokens_of,
)
from bpe_spark.shards.layout import BEST_FIT
from bpe_spark.shards.options import ShardOptions
from bpe_spark.shards.ordering.packing import place, window_weight
from bpe_spark.shards.shard import open_arrow
from bpe_spark.storage import Location

BLOCKS_PER_SHARD = 128


class DamagedPartError(BpeSparkError):
    pass


@dataclass
class Part:
    """A part without documents has no file."""

    name: str
    batch_documents: list[int] = field(default_factory=list)
    block_documents: list[int] = field(default_factory=list)
    block_tokens: list[int] = field(default_factory=list)
    # A task counts lines from where its split starts. These, by file, make them the file's own.
    line_offsets: dict[int, int] = field(default_factory=dict)
    block_padding: list[int] = field(default_factory=list)  # with best-fit packing

    @property
    def documents(self) -> int:
        return sum(self.block_documents)

    @property
    def tokens(self) -> int:
        return sum(self.block_tokens)

    def extend_blocks(self, lengths: I64, size: int) -> None:
        """Fill blocks up to `size` tokens, the same way however the documents come batched."""
        offsets, start = offsets_of(lengths), 0
        while start < len(lengths):
            if not self.block_tokens or self.block_tokens[-1] + lengths[start] > size:
                self.block_documents.append(0)
                self.block_tokens.append(0)
            reach = offsets[start] + size - self.block_tokens[-1]
            stop = max(int(np.searchsorted(offsets, reach, "right")) - 1, start + 1)
            self.block_documents[-1] += stop - start
            self.block_tokens[-1] += int(offsets[stop] - offsets[start])
            start = stop


class PartWriter:
    """Enter it and write batches. `part` is complete, and its file there, once it is left."""

    def __init__(self, work: Location, name: str, options: ShardOptions) -> None:
        self.part = Part(name)
        self._location = work / name
        self._options, self._unpacked = options, np.empty(0, np.int64)
        self._gatherer = Gatherer()
        self._stack = ExitStack()
        self._file: pa.ipc.RecordBatchFileWriter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._stack:
            if error is not None:
                raise error
            self._store(self._gatherer.flush())
            self._pack(is_last=True)

    def write(self, batch: Batch) -> None:
        self._store(self._gatherer.add(batch))

    def _store(self, batches: list[Batch]) -> None:
        for batch in batches:
            if self._file is None:
                # A rerun checks parts and remakes them, so a task need not wait for the disk.
                sink = self._stack.enter_context(self._location.create(synced=False))
                self._file = self._stack.enter_context(pa.ipc.new_file(sink, batch.schema))
            checksums = {"xxh3": _checksum(batch), "ids": _checksum_of_ids(batch)}
            self._file.write_batch(batch, custom_metadata=checksums)
            self.part.batch_documents.append(len(batch))
            if self._options.packing == BEST_FIT:
                self._unpacked = np.append(self._unpacked, lengths_of(batch))
                self._pack(is_last=False)
            else:
                size = self._options.shard_tokens // BLOCKS_PER_SHARD
                self.part.extend_blocks(lengths_of(batch), size)

    def _pack(self, is_last: bool) -> None:
        """Make a block of each window that can grow no more."""
        weights = offsets_of(self._unpacked + DOCUMENT_WEIGHT)
        windows, done = list(runs(weights, window_weight(self._options.shard_capacity))), 0
        for start, done in windows if is_last else windows[:-1]:
            lengths = self._unpacked[start:done]
            tokens, size = int(lengths.sum()), place(lengths, self._options.pack or 1).size
            self.part.block_documents.append(len(lengths))
            self.part.block_tokens.append(tokens)
            self.part.block_padding.append(size - tokens)
        self._unpacked = self._unpacked[done:]


def read_part(work: Location, part: Part, start: int, stop: int) -> Iterator[Batch]:
    """Documents `start` to `stop` of a part, a batch at a time."""
    if start == stop:
        return
    location, offsets = work / part.name, offsets_of(part.batch_documents)
    first = int(np.searchsorted(offsets, start, "right")) - 1
    last = int(np.searchsorted(offsets, stop, "left"))
    batches = _stored_batches(location, range(first, last))
    for offset, batch in zip(offsets[first:last].tolist(), batches, strict=True):
        yield _with_line_offsets(batch[max(start - offset, 0) : stop - offset], part.line_offsets)


def is_whole_part(work: Location, part: Part) -> bool:
    with suppress(DamagedPartError):
        if (work / part.name).exists():
            return sum(map(len, read_part(work, part, 0, part.documents))) == part.documents
    return False


def _stored_batches(location: Location, indices: range) -> Iterator[Batch]:
    with open_arrow(location) as file:
        try:
            reader = pa.ipc.open_file(file)
            for index in indices:
                batch, metadata = reader.get_batch_with_custom_metadata(index)
                batch.validate(full=True)
                stored, ids = metadata or {}, _checksum_of_ids(batch)
                if stored.get(b"xxh3") != _checksum(batch) or stored.get(b"ids", ids) != ids:
                    raise ValueError("its checksum does not match")
                yield batch
        except (ValueError, OSError, MemoryError, pa.ArrowException) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the file's
                raise location.failure("read", error) from error
            problem = f"{location} is damaged: {error}"
            raise DamagedPartError(f"{problem}. Run the command again to redo it.") from error


def _checksum(batch: Batch) -> bytes:
    digest = xxhash.xxh3_64()
    for numbers in (tokens_of(batch), lengths_of(batch), *map(to_numpy, batch.columns[1:3])):
        digest.update(numbers.data)
    for name in batch.column_names[4:]:
        texts = Texts.from_arrow(batch[name])
        digest.update(texts.offsets.data)
        digest.update(texts.data[: texts.nbytes].data)
    return digest.hexdigest().encode()


def _checksum_of_ids(batch: Batch) -> bytes:
    """Apart, since a stopped run's parts may have none."""
    ids = batch["id"]
    digest = xxhash.xxh3_64(b"%d" % ids.null_count)
    if ids.null_count < len(ids):
        texts = Texts.from_arrow(ids.cast(pa.large_binary()))
        digest.update(texts.offsets.data)
        digest.update(texts.data[: texts.nbytes].data)
    return digest.hexdigest().encode()


def _with_line_offsets(batch: Batch, line_offsets: dict[int, int]) -> Batch:
    if not line_offsets:
        return batch
    files, lines = to_numpy(batch["file"]), to_numpy(batch["line"]).copy()
    for file, offset in line_offsets.items():
        lines[files == file] += offset
    return batch.set_column(batch.schema.get_field_index("line"), "line", to_arrow(lines))
