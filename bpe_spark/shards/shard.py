"""One shard: its place, its size, and access to its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from bpe_spark.shards.layout import Layout
from bpe_spark.shards.pinning import PinnedFile
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, RecordedFile, create_recorded


@dataclass(frozen=True)
class Shard:
    """`name` is relative to `folder` and has no suffix. `tokens` does not count padding."""

    folder: Location
    layout: Layout
    name: str
    documents: int
    tokens: int
    written: list[FileRecord] = field(default_factory=list, compare=False)
    padding: int | None = None  # of best-fit rows
    hiding_suffix: str = ""  # ends each file's name until an append is complete
    pinned: dict[str, PinnedFile] = field(default_factory=dict, compare=False)  # once finished

    @property
    def stored(self) -> int:
        """Its tokens with the padding."""
        padding = self.layout.padding(self.tokens) if self.padding is None else self.padding
        return self.tokens + padding

    @property
    def provenance_name(self) -> str:
        return f"_provenance/{self.name}.parquet"

    def file(self, suffix: str) -> Location:
        return self.folder / f"{self.name}{suffix}"

    @contextmanager
    def reading(self, name: str) -> Iterator[Location]:
        """A file of the folder. The block fails if what it read may be another file's."""
        try:
            yield self.folder / name
        finally:  # a replacement is also the true cause of any other failure
            if name in self.pinned:
                self.pinned[name].require_unchanged(self.folder)

    @contextmanager
    def create(self, name: str) -> Iterator[RecordedFile]:
        """Write a file of the folder, and add its size and checksum to `written`."""
        with create_recorded(self.folder, name + self.hiding_suffix) as file:
            yield file
        self.written.append(file.record)


@contextmanager
def open_arrow(location: Location) -> Iterator[Any]:
    """A file for Arrow to read. A local one is read straight into Arrow's reused memory."""
    if location.is_local:
        with location.attempt("read", lambda: pa.OSFile(location.url)) as file:
            yield file
    else:
        with location.open() as file:
            yield file
