"""The input formats: how each is recognised, cut among tasks, and read."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bpe_spark.registry import Registry, deferred


class InputFormat(NamedTuple):
    """`read` hands each record of a `Content` to a `RecordSink`, and yields the sink's batches."""

    read: Callable[..., Iterator[Any]]
    suffixes: tuple[str, ...] = ()
    # See `formats.cutting`. Without it, one task reads the file.
    cut: Callable[..., dict[int, int] | None] | None = None
    magic: bytes | None = None  # a regex for the first bytes of a binary format
    expansion: int = 1  # about how many bytes of text a stored byte holds
    has_schema: bool = False  # whether it names its fields before its first record


def _in_formats(path: str) -> Callable[..., Any]:
    return deferred(f"readers.formats.{path}")


_DELIMITED = _in_formats("csv:read_delimited")
_TABLE, _GROUPS = _in_formats("parquet:read_table"), _in_formats("cutting:at_row_groups")
_ARCHIVE = _in_formats("archive:read_archive")
ARCHIVES = ("tar", "zip")
INPUT_FORMATS = Registry(
    "input format",
    {
        # The content tells the two layouts of JSON apart, whatever the suffix.
        "jsonl": InputFormat(
            _in_formats("json_lines:read_json_lines"), cut=_in_formats("cutting:at_lines")
        ),
        "json": InputFormat(
            _in_formats("json_stream:read_json_stream"),
            ("json", "jsonl", "ndjson", "jsonlines", "ldjson"),
        ),
        "parquet": InputFormat(
            _TABLE,
            ("parquet", "parq", "pq"),
            _GROUPS,
            rb"PAR1[\x00-\x08\x15-\x1f]",
            expansion=2,
            has_schema=True,
        ),
        "arrow": InputFormat(
            _TABLE,
            ("arrow", "arrows", "feather", "ipc"),
            _GROUPS,
            rb"ARROW1\0\0|\xff\xff\xff\xff...\0.\0\0\0",
            has_schema=True,
        ),
        "csv": InputFormat(_DELIMITED, ("csv",), has_schema=True),
        "tsv": InputFormat(_DELIMITED, ("tsv", "tab"), has_schema=True),
        "unquoted-tsv": InputFormat(_DELIMITED, has_schema=True),
        "spark-csv": InputFormat(_DELIMITED, has_schema=True),
        "text": InputFormat(
            _in_formats("text:read_text"),
            ("txt", "text", "md", "rst"),
            _in_formats("cutting:inside_text"),
        ),
        "wet": InputFormat(
            _in_formats("warc:read_wet"), ("wet",), magic=rb"WARC/1\.\d\r\nWARC-|WARC/1\.\d\r\nCont"
        ),
        "tar": InputFormat(
            _ARCHIVE, ("tar", "tgz", "tbz2", "txz", "tzst"), magic=rb".{257}ustar(\0|  \0)"
        ),
        "zip": InputFormat(_ARCHIVE, ("zip",), magic=rb"PK\x03\x04|PK\x05\x06\0"),
    },
)
