"""Read a row group of a Parquet file, and check that no rows are missing."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    import pyarrow.parquet as pq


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
