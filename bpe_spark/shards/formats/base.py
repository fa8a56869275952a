"""What every format provides, and the part shared by those with a flat file of tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.shards.batches import Batch, lengths_of, tokens_of
from bpe_spark.shards.ordering.packing import Segments
from bpe_spark.shards.shard import Shard
from bpe_spark.storage.manifest import FileRecord

# Takes the shard's stretches in order: see `rows`. By then `file` and `source` are names.
Write = Callable[[Batch], object]
# Takes a batch too, and where in the shard each of its stretches starts and the last one ends.
WriteIndex = Callable[[Batch, I64], object]
# Gives the shard's stored tokens from a start to a stop.
ReadTokens = Callable[[int, int], Array]


def byte_reader(shard: Shard, suffix: str) -> Callable[[int, int], Array]:
    def fetch(start: int, stop: int) -> Array:
        with shard.reading(shard.name + suffix) as location:
            return np.frombuffer(location.read_bytes(start, stop), np.uint8)

    if not shard.folder.is_local:
        return fetch
    # Unlike Python's own, Arrow's mapping outlives its file descriptor, and the file's name too.
    with (
        shard.reading(shard.name + suffix) as location,
        location.attempt("read", lambda: pa.memory_map(location.url)) as file,
    ):
        data = np.frombuffer(file.read_buffer(), np.uint8)
    return lambda start, stop: data[start:stop]


class Format(ABC):
    suffixes: tuple[str, ...]  # the file of tokens first
    is_cached_by_name = False  # by its loader, so that two runs must not use the same names

    def names(self, shard: Shard) -> list[str]:
        """Every file that belongs to the shard."""
        return [*(shard.name + suffix for suffix in self.suffixes), shard.provenance_name]

    @abstractmethod
    def writer(self, shard: Shard) -> AbstractContextManager[Write]:
        """Write front to back, knowing the shard's totals from the start."""

    @abstractmethod
    def reader(self, shard: Shard) -> ReadTokens:
        """It keeps no file open, so that thousands may be held at once."""

    @abstractmethod
    def agrees(self, shard: Shard, segments: Segments) -> bool:
        """Whether the shard's own headers and index describe these."""

    def settled_files(self, shard: Shard) -> dict[str, bytes]:
        """By suffix, those that the tokens have no say in."""
        return {}

    def folder_files(
        self, shards: Sequence[Shard], records: Mapping[str, FileRecord]
    ) -> dict[str, bytes]:
        """What a split has beside its shards. `records` has their files, by name."""
        return {}


class FlatFormat(Format):
    """A header, then all tokens end to end, and perhaps an index in files beside it."""

    def header(self, shard: Shard) -> bytes:
        return b""

    def index_writer(self, shard: Shard) -> AbstractContextManager[WriteIndex]:
        return nullcontext(lambda batch, offsets: None)

    def index_agrees(self, shard: Shard, segments: Segments) -> bool:
        return True

    @contextmanager
    def writer(self, shard: Shard) -> Iterator[Write]:
        # The index appears last, since it is what trainers look for.
        with self.index_writer(shard) as index, shard.create(self.names(shard)[0]) as file:

            def write(batch: Batch) -> None:
                before = (file.tell() - header_bytes) // shard.layout.token_type.itemsize
                file.write(tokens_of(batch))
                index(batch, before + offsets_of(lengths_of(batch)))

            header_bytes = file.write(self.header(shard))
            yield write

    def reader(self, shard: Shard) -> ReadTokens:
        kind, skip = shard.layout.token_type, len(self.header(shard))
        read = byte_reader(shard, self.suffixes[0])
        return lambda start, stop: read(
            skip + start * kind.itemsize, skip + stop * kind.itemsize
        ).view(kind)

    def agrees(self, shard: Shard, segments: Segments) -> bool:
        location, header = shard.file(self.suffixes[0]), self.header(shard)
        size = len(header) + shard.stored * shard.layout.token_type.itemsize
        return (
            (location.info() or {}).get("size") == size
            and (not header or location.read_bytes(0, len(header)) == header)
            and self.index_agrees(shard, segments)
        )
