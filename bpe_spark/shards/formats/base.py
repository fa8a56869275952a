"""Define what every format provides, and a base for those with a flat file of tokens."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import IO, cast

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import Array
from bpe_spark.readers.batch import Batch
from bpe_spark.shards.batches import tokens_of
from bpe_spark.shards.packing import Fragments
from bpe_spark.shards.shard import Shard, scratch_file
from bpe_spark.storage.location import ReadRange
from bpe_spark.storage.manifest import FileRecord

# Takes the shard's documents in order or, if they are packed, their `fragments`.
Write = Callable[[Batch], object]
# Gives the shard's stored tokens from a start to a stop.
ReadTokens = Callable[[int, int], Array]


def write_with_header(shard: Shard, name: str, header: bytes, body: IO[bytes]) -> None:
    """Write a header with the totals, then the body that has waited in a `scratch_file`."""
    body.seek(0)
    with shard.create(name) as file:
        file.write(header)
        shutil.copyfileobj(body, file, 4 << 20)


def byte_reader(shard: Shard, suffix: str) -> Callable[[int, int], Array]:
    """Return a function that reads a range of a file's bytes. A local file is memory-mapped."""

    pinned_reads: dict[int, ReadRange | None] = {}  # by process, since a client dies in a fork

    def fetch(start: int, stop: int) -> Array:
        if (process := os.getpid()) not in pinned_reads:
            with shard.reading(shard.name + suffix) as location:
                pinned_reads[process] = location.pinned_reader()
        if read := pinned_reads[process]:
            try:
                return np.frombuffer(read(start, stop), np.uint8)
            except Exception:  # the way below retries, and explains a failure or a replacement
                pinned_reads.pop(process, None)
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
    """A way to store a shard's tokens: how to write, read and verify its files."""

    suffixes: tuple[str, ...]  # the file of tokens first
    is_cached_by_name = False  # if its loader caches by name, two runs must use different names
    needs_fixed_batches = False  # whether the batches' sizes affect the file's bytes

    def names(self, shard: Shard) -> list[str]:
        """List every file that belongs to the shard."""
        return [*(shard.name + suffix for suffix in self.suffixes), shard.provenance_name]

    @abstractmethod
    def writer(self, shard: Shard) -> AbstractContextManager[Write]:
        """Write the file of tokens. The shard's totals are not known yet."""

    def write_index(self, shard: Shard, fragments: Callable[[], Fragments]) -> None:  # noqa: B027
        """Write the files beside the tokens, once the totals and the provenance are known."""

    @abstractmethod
    def reader(self, shard: Shard) -> ReadTokens:
        """Return a function that reads tokens. It keeps no file open, so thousands may be held."""

    @abstractmethod
    def agrees(self, shard: Shard, fragments: Fragments) -> bool:
        """Whether the shard's headers and index describe these fragments."""

    def folder_files(
        self, splits: Mapping[str, Sequence[Shard]], records: Mapping[str, FileRecord]
    ) -> dict[str, bytes]:
        """Make the files that list each split's shards. `records` has their files, by name."""
        return {}


class FlatFormat(Format):
    """A header, then all tokens end to end, and perhaps an index in files beside it."""

    def header(self, shard: Shard) -> bytes:
        """Return what precedes the tokens. Its length must be known before the shard's totals."""
        return b""

    def index_agrees(self, shard: Shard, fragments: Fragments) -> bool:
        return True

    @contextmanager
    def writer(self, shard: Shard) -> Iterator[Write]:
        name, has_header = self.names(shard)[0], bool(self.header(shard))
        with scratch_file() if has_header else shard.create(name) as file:
            yield lambda batch: file.write(tokens_of(batch).data)
            if has_header:
                stored = file.tell() // shard.layout.token_type.itemsize
                header = self.header(replace(shard, tokens=stored, padding=0))
                write_with_header(shard, name, header, cast(IO[bytes], file))

    def reader(self, shard: Shard) -> ReadTokens:
        kind, skip = shard.layout.token_type, len(self.header(shard))
        read = byte_reader(shard, self.suffixes[0])
        return lambda start, stop: read(
            skip + start * kind.itemsize, skip + stop * kind.itemsize
        ).view(kind)

    def agrees(self, shard: Shard, fragments: Fragments) -> bool:
        location, header = shard.file(self.suffixes[0]), self.header(shard)
        size = len(header) + shard.stored * shard.layout.token_type.itemsize
        return (
            (location.info() or {}).get("size") == size
            and (not header or location.read_bytes(0, len(header)) == header)
            and self.index_agrees(shard, fragments)
        )
