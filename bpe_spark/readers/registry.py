"""The input formats: how each is recognised, cut among tasks, and read."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bpe_spark.registry import Registry, deferred


class InputFormat(NamedTuple):
    """How to recognise, cut and read one format."""

    # Hands each record of a `Content` to a `RecordSink`, and yields the sink's batches.
    read: Callable[..., Iterator[Any]]
    suffixes: tuple[str, ...] = ()
    # Says where a file may be cut: see `formats.cutting`. Without it, one task reads the file.
    cut: Callable[..., dict[int, int] | None] | None = None
    magic: bytes | None = None  # a regex for the first bytes of a binary format
    expansion: int = 1  # about how many bytes of text a stored byte holds
    has_schema: bool = False  # whether it names its fields before its first record


_DELIMITED = deferred("readers.formats.csv:read_delimited")
_TABLE = deferred("readers.formats.parquet:read_table")
_AT_ROW_GROUPS = deferred("readers.formats.cutting:at_row_groups")
_ARCHIVE = deferred("readers.formats.archive:read_archive")
ARCHIVES = ("tar", "zip")
INPUT_FORMATS = Registry(
    "input format",
    {
        # The content tells the two layouts of JSON apart, whatever the suffix.
        "jsonl": InputFormat(
            deferred("readers.formats.json_lines:read_json_lines"),
            cut=deferred("readers.formats.cutting:at_lines"),
        ),
        "json": InputFormat(
            deferred("readers.formats.json_records:read_json_stream"),
            ("json", "jsonl", "ndjson", "jsonlines", "ldjson"),
        ),
        "parquet": InputFormat(
            _TABLE,
            ("parquet", "parq", "pq"),
            _AT_ROW_GROUPS,
            rb"PAR1[\x00-\x08\x15-\x1f]",
            expansion=2,
            has_schema=True,
        ),
        "arrow": InputFormat(
            _TABLE,
            ("arrow", "arrows", "feather", "ipc"),
            _AT_ROW_GROUPS,
            rb"ARROW1\0\0|\xff\xff\xff\xff...\0.\0\0\0",
            has_schema=True,
        ),
        "csv": InputFormat(_DELIMITED, ("csv",), has_schema=True),
        "tsv": InputFormat(_DELIMITED, ("tsv", "tab"), has_schema=True),
        "unquoted-tsv": InputFormat(_DELIMITED, has_schema=True),
        "spark-csv": InputFormat(_DELIMITED, has_schema=True),
        "text": InputFormat(
            deferred("readers.formats.text:read_text"),
            ("txt", "text", "md", "rst"),
            deferred("readers.formats.cutting:inside_text"),
        ),
        "wet": InputFormat(
            deferred("readers.formats.warc:read_wet"),
            ("wet",),
            magic=rb"WARC/1\.\d\r\nWARC-|WARC/1\.\d\r\nCont",
        ),
        "tar": InputFormat(
            _ARCHIVE, ("tar", "tgz", "tbz2", "txz", "tzst"), magic=rb".{257}ustar(\0|  \0)"
        ),
        "zip": InputFormat(_ARCHIVE, ("zip",), magic=rb"PK\x03\x04|PK\x05\x06\0"),
    },
)
