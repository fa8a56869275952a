"""Describe one shard, create its files, and notice if they are replaced while they are read."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa

from bpe_spark.arrays import offsets_of
from bpe_spark.errors import refusal
from bpe_spark.shards.layout import Layout
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.manifest import FileRecord, RecordedFile, create_recorded, is_intact
from bpe_spark.storage.walk import Entry, Walk, entry_at

STAGED_SUFFIX = ".pending"  # so that no loader's glob finds a shard in the work folder
Stamp = tuple[int, str]  # a file's size, and its modification time or entity tag


@dataclass
class PinnedFile:
    """A file of a shard, as it was when its folder was opened.

    Names recur after `--overwrite`, and sizes may. So each read by name is followed by a look at
    the file's modification time or entity tag. Only if that has changed does the checksum decide,
    since a copied or rewritten file may well hold the same bytes.
    """

    record: FileRecord
    stamp: Stamp | None

    def require_unchanged(self, folder: Location) -> None:
        name = self.record["name"]
        entry = entry_at(folder / name)
        if entry and _stamp(entry) == self.stamp:
            return
        if not (entry and entry.size == self.record["bytes"] and is_intact(folder, self.record)):
            raise refusal(
                "{} was replaced after it was opened: {} {}. Open it again to read the new "
                "shards, and write to another {output} while a folder is being read.",
                *(folder, name, "has changed" if entry else "is gone"),
            )
        self.stamp = _stamp(entry)


def stamps_in(folder: Location) -> dict[str, Stamp]:
    """Stamp a folder's files by name. Do so before reading the manifest, so none is newer."""
    walk = Walk(folder, is_hidden=lambda name: name == WORK_FOLDER)
    return {name: _stamp(entry) for name, (_, entry) in walk.files.items()}


def _stamp(entry: Entry) -> Stamp:
    return entry.size, entry.version.strip('"')  # a store may quote a tag in only some answers


class IndexedShards:
    """The shards that an index points into. An *address* counts their tokens end to end."""

    def __init__(self, shards: Sequence["Shard"]) -> None:
        self.shards = shards
        self.addresses: list[int] = offsets_of([shard.tokens for shard in shards]).tolist()
        self.opened: dict[int, Any] = {}  # by number; all shards of the index share them

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "opened": {}}


@dataclass(frozen=True)
class Shard:
    """One shard. `name` is relative to `folder` and has no suffix. `tokens` excludes padding."""

    folder: Location
    layout: Layout
    name: str
    documents: int
    tokens: int
    written: list[FileRecord] = field(default_factory=list, compare=False)
    padding: int | None = None  # of best-fit rows
    is_staged: bool = False
    is_synced: bool = True
    pinned: dict[str, PinnedFile] = field(default_factory=dict, compare=False)  # once finished
    indexed: IndexedShards | None = field(default=None, compare=False)  # for an index
    table: bytes | None = None  # the provenance table of an index that is only in memory

    @property
    def stored(self) -> int:
        """The number of tokens, with the padding."""
        padding = self.layout.padding(self.tokens) if self.padding is None else self.padding
        return self.tokens + padding

    @property
    def provenance_name(self) -> str:
        return f"{self.name}.index" if self.layout.is_index else f"_provenance/{self.name}.parquet"

    def file(self, suffix: str) -> Location:
        return self.folder / f"{self.name}{suffix}"

    @contextmanager
    def reading(self, name: str) -> Iterator[Location]:
        """Give a file's location to read from, and fail afterwards if the file was replaced."""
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
        return name + STAGED_SUFFIX if self.is_staged else name


def scratch_file() -> IO[bytes]:
    """Open a temporary file on the executor's disk, where Spark keeps its shuffles."""
    return tempfile.TemporaryFile(
        dir=os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0] or None
    )


@contextmanager
def open_arrow(location: Location) -> Iterator[Any]:
    """Open a file for Arrow. A local one is read straight into Arrow's reused memory."""
    if location.is_local:
        with location.attempt("read", lambda: pa.OSFile(location.url)) as file:
            yield file
    else:
        with location.open() as file:
            yield file
