"""The records of a plan that travel to tasks: input files, their segments, and input splits."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING, Any, Protocol
from urllib.parse import unquote

from bpe_spark.errors import refusal
from bpe_spark.readers.table_parts import FileInTable
from bpe_spark.storage import Location
from bpe_spark.storage.pickling import fields_as_arguments
from bpe_spark.storage.walk import has_version

if TYPE_CHECKING:
    from bpe_spark.readers.batch import Batch
    from bpe_spark.readers.options import ReadOptions

CountDropped = Callable[[list[int], str], None]  # takes their sizes in bytes, and the reason

_SMALL_BYTES = 4 << 20  # no smaller file is cut among tasks
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file to read, as it was when it was listed."""

    location: Location
    size: int
    source: str  # the input that it came from
    version: str = ""  # its modification time or entity tag
    named: bool = False  # whether the input is this very file, which must then be read
    label: str = ""  # stands for its path in messages
    beside_records: bool = False  # if so, a script is skipped and other plain text is refused
    table: FileInTable | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return fields_as_arguments(self)

    def among_records(self) -> "InputFile":
        """Return a listed file with `beside_records` set, in half the time of `replace`."""
        location, size, source, version = self.location, self.size, self.source, self.version
        return InputFile(location, size, source, version, self.named, self.label, True, self.table)

    @property
    def can_seek(self) -> bool:
        return True

    @property
    def folder_fields(self) -> dict[str, str | None]:
        """Return the file's partition values, from its table's index or its folders' names."""
        return dict(self.table.partition) if self.table else _folder_fields(self.location)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file, and fail if it has changed since it was listed."""
        with self.location.open(is_read_whole=self.size <= _SMALL_BYTES, size=self.size) as stored:
            self._require_unchanged(stored)
            yield stored
            if self.location.is_local and not stored.closed:  # it can change while it is open
                self._require_unchanged(stored)

    def _require_unchanged(self, stored: IO[bytes]) -> None:
        is_resized = self.size and stored.seek(0, io.SEEK_END) != self.size
        if is_resized or (self.version and not has_version(self.location, stored, self.version)):
            raise refusal(
                "Cannot read {}: it changed during the job, or this host has another copy of it. "
                "Once it stays as it is, run the command again.",
                self.location,
            )
        stored.seek(0)


@dataclass(frozen=True, slots=True)
class Segment:
    """A whole file, or its part from `start` up to `end`. The last part has no `end`.

    The two count row groups in Parquet, record batches in Arrow, and otherwise bytes. A reader
    moves a byte position on to the next line or safe split point. `file` indexes `Corpus.files`.
    """

    file: int
    input: InputFile
    nbytes: int
    start: int = 0
    end: int | None = None
    is_sample: bool = False  # whether only its start will be read, so little is fetched ahead

    def __reduce__(self) -> tuple[Any, ...]:
        return fields_as_arguments(self)

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end is None


class DocumentDropper(Protocol):
    """Drops some of a split's documents while it is read. `dedup.dropping` implements this."""

    def kept(self, batches: Iterator["Batch"], count_dropped: CountDropped) -> Iterator["Batch"]:
        """Yield the documents that stay, and report the others to `count_dropped`."""

    def require_same_documents(self) -> None:
        """Fail unless the documents that were read are those that the choice was made for."""


@dataclass(frozen=True, slots=True)
class InputSplit:
    """The segments that one task reads. `dropper` is set when some documents are to be dropped."""

    index: int
    segments: tuple[Segment, ...]
    dropper: Callable[["InputSplit", "ReadOptions"], DocumentDropper] | None = None

    @property
    def nbytes(self) -> int:
        """Count the stored bytes, before decompression."""
        return sum(segment.nbytes for segment in self.segments)

    @property
    def cheaper_in_order(self) -> bool:
        """Whether it goes on in a remote file, which the reader of the split before has open."""
        return any(s.start and not s.input.location.is_local for s in self.segments[:1])

    def as_sample(self) -> "InputSplit":
        """Return the split for reading only its start. A dropper would need all of it."""
        return InputSplit(self.index, tuple(replace(s, is_sample=True) for s in self.segments))


def _folder_fields(file: Location) -> dict[str, str | None]:
    """Parse the folders in a file's path that are named as Hive's `language=el` is."""
    folders = (name.partition("=") for name in file.url.split("/")[:-1] if "=" in name)
    return {
        unquote(name): None if value == _HIVE_NULL else unquote(value) for name, _, value in folders
    }


def rejects_name(split: int) -> str:
    """Name the file in the work folder that lists an input split's rejected records."""
    return f"rejects/{split}.jsonl"
