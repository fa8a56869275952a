"""Read a Parquet row group that no checksum of ours covers."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    import pyarrow.parquet as pq


def read_row_group(
    file: "pq.ParquetFile", group: int, columns: Sequence[str], batch_rows: int = 1 << 16
) -> Iterator[pa.RecordBatch]:
    """Yield its rows, and fail unless all came: Arrow skips a page whose header is damaged."""
    found, expected = 0, file.metadata.row_group(group).num_rows
    for batch in file.iter_batches(batch_rows, [group], columns, use_threads=False):
        found += len(batch)
        yield batch
    if found != expected:
        raise pa.ArrowInvalid(f"row group {group + 1} has {found:,} of its {expected:,} rows")
