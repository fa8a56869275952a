"""The parts of a plan that travel to tasks."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple
from urllib.parse import unquote

from bpe_spark.corpus.table_parts import FileInTable
from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location

_SMALL_BYTES = 4 << 20  # no smaller file is cut among tasks
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, slots=True)
class InputFile:
    """`source` names the input that it came from, and `named` says that it was that input.

    `version` is its modification time or entity tag. `label` stands for its path in messages.
    """

    location: Location
    size: int
    source: str
    version: str = ""
    named: bool = False
    label: str = ""
    beside_records: bool = False
    table: FileInTable | None = None

    @property
    def can_seek(self) -> bool:
        return True

    @property
    def folder_fields(self) -> dict[str, str | None]:
        """A table's own record of its partitions counts, whatever its folders are called."""
        return dict(self.table.partition) if self.table else _folder_fields(self.location)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.location.open(is_read_whole=self.size <= _SMALL_BYTES) as stored:
            if self.size and stored.seek(0, io.SEEK_END) != self.size:
                problem = f"Cannot read {self.location}: it changed during the job"
                raise BpeSparkError(f"{problem}. Run the command again.")
            stored.seek(0)
            yield stored


@dataclass(frozen=True, slots=True)
class Segment:
    """A whole file, or its part from `start` up to `end`. The last part has no `end`.

    The two count row groups in Parquet, record batches in Arrow, and otherwise bytes. A reader
    moves a byte position on to the next line or seam. `file` indexes `Corpus.files`.
    """

    file: int
    input: InputFile
    nbytes: int
    start: int = 0
    end: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end is None


class LeftOut(NamedTuple):
    """A file of documents' numbers: see `matching`. `reason` is the count that they add to."""

    reason: str
    file: Location


@dataclass(frozen=True, slots=True)
class InputSplit:
    """The work of one task."""

    index: int
    segments: tuple[Segment, ...]
    left_out: tuple[LeftOut, ...] = ()

    @property
    def nbytes(self) -> int:
        """As stored, so before decompression."""
        return sum(segment.nbytes for segment in self.segments)


def _folder_fields(file: Location) -> dict[str, str | None]:
    """What folders such as Hive's `language=el` say of each record in the file."""
    folders = (name.partition("=") for name in file.url.split("/")[:-1] if "=" in name)
    return {
        unquote(name): None if value == _HIVE_NULL else unquote(value) for name, _, value in folders
    }


def rejects_name(split: int) -> str:
    """Of an input split's list, in the work folder."""
    return f"rejects/{split}.jsonl"
