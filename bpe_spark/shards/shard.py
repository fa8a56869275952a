"""One shard: its place, its size, and access to its files."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa

from bpe_spark.shards.layout import Layout
from bpe_spark.shards.pinning import PinnedFile
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, RecordedFile, create_recorded

DRAFT_SUFFIX = ".pending"  # so that no loader's glob finds a shard in the work folder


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
    is_draft: bool = False
    is_synced: bool = True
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
            yield self.folder / self._stored_name(name)
        finally:  # a replacement is also the true cause of any other failure
            if name in self.pinned:
                self.pinned[name].require_unchanged(self.folder)

    @contextmanager
    def create(self, name: str) -> Iterator[RecordedFile]:
        """Write a file of the folder, and add its size and checksum to `written`."""
        with create_recorded(self.folder, self._stored_name(name), synced=self.is_synced) as file:
            yield file
        self.written.append(file.record)

    def _stored_name(self, name: str) -> str:
        return name + DRAFT_SUFFIX if self.is_draft else name


def scratch_file() -> IO[bytes]:
    """On the executor's own disk, where Spark keeps its shuffles."""
    return tempfile.TemporaryFile(
        dir=os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0] or None
    )


@contextmanager
def open_arrow(location: Location) -> Iterator[Any]:
    """A file for Arrow to read. A local one is read straight into Arrow's reused memory."""
    if location.is_local:
        with location.attempt("read", lambda: pa.OSFile(location.url)) as file:
            yield file
    else:
        with location.open() as file:
            yield file
