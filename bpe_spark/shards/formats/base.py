"""What every format provides, and the part shared by those with a flat file of tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.shards.batches import Batch, lengths_of, tokens_of
from bpe_spark.shards.shard import Shard

# Takes the shard's batches in order. By then `file` is a name, and `source` has joined it.
Write = Callable[[Batch], object]
# Takes a batch too, and where in the shard each of its documents starts and the last one ends.
WriteIndex = Callable[[Batch, I64], object]
# Gives the shard's tokens from a start to a stop.
ReadTokens = Callable[[int, int], Array]


class Format(ABC):
    suffixes: tuple[str, ...]  # the file of tokens first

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
    def agrees(self, shard: Shard, ends: I64) -> bool:
        """Whether the shard's own headers and index describe documents with these ends."""


class FlatFormat(Format):
    """A header, then all tokens end to end, and perhaps an index in files beside it."""

    def header(self, shard: Shard) -> bytes:
        return b""

    def index_writer(self, shard: Shard) -> AbstractContextManager[WriteIndex]:
        return nullcontext(lambda batch, offsets: None)

    def index_agrees(self, shard: Shard, ends: I64) -> bool:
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
        location, kind = shard.file(self.suffixes[0]), shard.layout.token_type
        skip = len(self.header(shard))
        if not location.is_local:
            return lambda start, stop: np.frombuffer(
                location.read_bytes(skip + start * kind.itemsize, skip + stop * kind.itemsize), kind
            )
        # Unlike Python's own, Arrow's mapping outlives its file descriptor.
        with location.attempt("read", lambda: pa.memory_map(location.url)) as file:
            tokens = np.frombuffer(file.read_buffer(), kind, offset=skip)
        return lambda start, stop: tokens[start:stop]

    def agrees(self, shard: Shard, ends: I64) -> bool:
        location, header = shard.file(self.suffixes[0]), self.header(shard)
        size = len(header) + shard.tokens * shard.layout.token_type.itemsize
        return (
            (location.info() or {}).get("size") == size
            and (not header or location.read_bytes(0, len(header)) == header)
            and self.index_agrees(shard, ends)
        )
