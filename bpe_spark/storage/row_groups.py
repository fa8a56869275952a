"""Read the row groups of a Parquet file: in few requests, and with no rows missing."""

from collections.abc import Collection, Iterator, Sequence
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from bpe_spark.storage.remote import Span, remote_reader

if TYPE_CHECKING:
    import pyarrow.parquet as pq

_LONGEST_GAP = 32 << 20  # bytes of other columns that are fetched to save a request


def read_row_group(
    file: "pq.ParquetFile", group: int, columns: Sequence[str], batch_rows: int = 1 << 16
) -> Iterator[pa.RecordBatch]:
    """Yield a row group's rows. Count them, since Arrow skips a page whose header is damaged."""
    rows_read, expected = 0, file.metadata.row_group(group).num_rows
    for batch in file.iter_batches(batch_rows, [group], columns, use_threads=False):
        rows_read += len(batch)
        yield batch
    if rows_read != expected:
        raise pa.ArrowInvalid(f"row group {group + 1} has {rows_read:,} of its {expected:,} rows")


def fetched_ahead(
    stored: IO[bytes], footer: "pq.FileMetaData", groups: range, columns: Collection[str]
) -> Iterator[int]:
    """Yield each row group once a remote file's reader expects these columns of it.

    Neighbouring groups share a request while they fit in the reader's memory.
    """
    if not (reader := remote_reader(stored)):
        yield from groups
        return
    prefixes = tuple(f"{column}." for column in columns)
    paths = (footer.schema.column(index).path for index in range(footer.num_columns))
    wanted = [index for index, path in enumerate(paths) if f"{path}.".startswith(prefixes)]
    run: list[int] = []
    spans: list[Span] = []
    for group in groups:
        chunks = [_span_of(footer.row_group(group).column(index)) for index in wanted]
        joined = _joined([*spans, *chunks])
        if _nbytes(joined) > reader.most_bytes:
            if run:
                reader.expect(spans)
                yield from run
            run, joined = [], _joined(chunks)
            if _nbytes(joined) > reader.most_bytes:
                joined = sorted(chunks)  # columns are read side by side, so each needs its pieces
        run, spans = [*run, group], joined
    reader.expect(spans)
    yield from run


def _nbytes(spans: list[Span]) -> int:
    return sum(end - start for start, end in spans)


def _span_of(chunk: "pq.ColumnChunkMetaData") -> Span:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _joined(spans: list[Span]) -> list[Span]:
    """Join spans that lie close.

    >>> _joined([(0, 10), (12, 20), (1 << 30, 1 << 31)])
    [(0, 20), (1073741824, 2147483648)]
    """
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start - joined[-1][1] <= _LONGEST_GAP:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined
