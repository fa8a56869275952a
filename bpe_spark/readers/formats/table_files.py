"""Open Parquet files, Arrow files and Arrow streams, each as a schema and groups of rows.

The three classes have the same methods, which `ParquetTable` describes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import Array
from bpe_spark.errors import Message
from bpe_spark.readers.batch import BATCH_BYTES
from bpe_spark.readers.content import Content
from bpe_spark.readers.rebatch import gathered, in_sizes
from bpe_spark.readers.splits import Segment
from bpe_spark.readers.streams import DamagedError
from bpe_spark.storage.row_groups import fetched_ahead, read_row_group

_MAX_PARQUET_ROWS = 4096
_MAX_PREFIXED_ROWS = 64  # a prefixed value may repeat all of the last, whatever the footer says
_MAX_DECODED_BYTES = 32 << 20
_FEW_ROWS = 2048  # up to here, small batches cost less than decoding the dictionary twice
Paths = list[list[str]]  # columns, each as the names that lead down to it


class ParquetTable:
    """A Parquet file, decoded in batches of about `batch_bytes`."""

    def __init__(self, file: IO[bytes], batch_bytes: int) -> None:
        import pyarrow.parquet as pq

        self._file = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        self.schema, self._stored, self._batch_bytes = self._file.schema_arrow, file, batch_bytes
        # Each batch of such a column has the whole dictionary, so small batches cost much.
        self._keeps_dictionary = any("dictionary<" in str(kind) for kind in self.schema.types)

    def group_weights(self) -> list[int]:
        """Return the relative size of each group of rows."""
        footer = self._file.metadata
        return [footer.row_group(group).total_byte_size for group in range(footer.num_row_groups)]

    def rows_before(self, start: int) -> int:
        """Count the rows in the groups before `start`."""
        return sum(self._file.metadata.row_group(group).num_rows for group in range(start))

    def decoded_bytes(self, segment: Segment, sample: pa.RecordBatch) -> float:
        """Estimate how large the sample's columns are in the whole segment."""
        footer, names = self._file.metadata, sample.column_names
        indices = [
            index
            for index, column in enumerate(self._file.schema)
            if column.path.startswith(tuple(names))
        ]
        groups = map(footer.row_group, range(footer.num_row_groups)[segment.start : segment.end])
        nbytes = sum(
            group.column(index).total_uncompressed_size for group in groups for index in indices
        )
        return float(nbytes)

    def batches(self, start: int, end: int | None, paths: Paths) -> Iterator[pa.RecordBatch]:
        """Yield these columns of the groups from `start` up to `end`."""
        by_column = {".".join(path): path[0] for path in paths}
        top_names = {
            index: by_column[column.path]
            for index, column in enumerate(self._file.schema)
            if column.path in by_column
        }
        groups = range(self._file.num_row_groups)[start:end]
        for group in fetched_ahead(self._stored, self._file.metadata, groups, by_column):
            metadata = self._file.metadata.row_group(group)
            rows = self._batch_bytes * metadata.num_rows // max(metadata.total_byte_size, 1)
            rows = max(min(rows, _MAX_PARQUET_ROWS), 1)
            max_rows: dict[str, int] = {}  # by column at the top level
            for index, name in top_names.items():
                if (chunk := metadata.column(index)).num_values:
                    max_rows[name] = max(
                        min(max_rows.get(name, rows), self._max_rows(group, chunk)), 1
                    )
            # A long text may allow only a row or two at once, so the short columns are read apart.
            short = [path for path in paths if max_rows.get(path[0], rows) == rows]
            long = [path for path in paths if path not in short]
            batches = self._read(group, long or short, min([rows, *max_rows.values()]))
            yield from (
                _zip_columns(batches, self._read(group, short, rows)) if long and short else batches
            )

    def _read(self, group: int, paths: Paths, rows: int) -> Iterator[pa.RecordBatch]:
        columns = list(dict.fromkeys(map(".".join, paths)))
        batches = read_row_group(self._file, group, columns, rows)
        if self._keeps_dictionary:
            return batches
        return gathered(batches, self._batch_bytes, pa.RecordBatch.get_total_buffer_size)

    def _max_rows(self, group: int, chunk: Any) -> int:
        """Return how many rows of a column chunk are safe to decode at once.

        A footer gives sizes before repeats are expanded, so the longest repeat is looked up.
        """
        import pyarrow.parquet as pq

        if "DELTA_BYTE_ARRAY" in chunk.encodings:
            return _MAX_PREFIXED_ROWS
        has_dictionary = any("DICTIONARY" in encoding for encoding in chunk.encodings)
        if not has_dictionary or chunk.physical_type != "BYTE_ARRAY":
            return _MAX_PARQUET_ROWS
        safe = _MAX_DECODED_BYTES // max(int(chunk.total_uncompressed_size), 1)
        if chunk.num_values <= max(safe, 0 if self._keeps_dictionary else _FEW_ROWS):
            return safe
        path = [chunk.path_in_schema]
        probe = pq.ParquetFile(
            self._stored,
            metadata=self._file.metadata,
            read_dictionary=path,
            buffer_size=1 << 16,
            pre_buffer=False,
        )
        first = pa.Table.from_batches(
            [next(probe.iter_batches(1, [group], path, use_threads=False))]
        )
        while pa.types.is_struct(first.schema.types[0]):
            first = first.flatten()
        if not pa.types.is_dictionary(first.schema.types[0]):
            return _MAX_PREFIXED_ROWS
        entries = first.column(0).chunk(0).dictionary
        if not len(entries):  # the first row is null
            return max(safe, _MAX_PREFIXED_ROWS)
        return _MAX_DECODED_BYTES // max(int(value_lengths(entries).max()), 1)


def _zip_columns(
    batches: Iterator[pa.RecordBatch], others: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield each batch with the columns that `others` has for the same rows."""
    sizes: list[int] = []
    resized = in_sizes(others, iter(sizes.pop, None))
    for batch in batches:
        sizes.append(len(batch))
        other = next(resized)
        yield pa.RecordBatch.from_arrays(
            batch.columns + other.columns, schema=pa.schema([*batch.schema, *other.schema])
        )


def value_lengths(column: pa.Array) -> Array:
    """Return the length of each string in a column of any layout, without expanding it."""
    if pa.types.is_dictionary(column.type):
        lengths = np.append(value_lengths(column.dictionary), 0)
        indices: Array = np.from_dlpack(column.indices.cast("int64").fill_null(-1))
        return lengths[indices]
    if column.type in (pa.string_view(), pa.binary_view()):
        views = np.frombuffer(column.buffers()[1], np.int32, 4 * len(column), 16 * column.offset)
        return np.maximum(views[::4], 0)
    if column.type == pa.null() or not len(column):
        return np.zeros(len(column), np.int64)
    width = np.int64 if column.type in (pa.large_string(), pa.large_binary()) else np.int32
    offsets = np.frombuffer(column.buffers()[1], width, column.offset + len(column) + 1)
    return np.diff(offsets[column.offset :])


class ArrowFile:
    """An Arrow IPC file, whose record batches are its groups."""

    def __init__(self, file: IO[bytes]) -> None:
        self._stored, self._file = file, pa.ipc.open_file(file)
        self.schema = self._file.schema

    def group_weights(self) -> list[int]:
        return [1] * int(self._file.num_record_batches)

    def rows_before(self, start: int) -> int:
        return sum(map(len, self.batches(0, start, [self.schema.names[:1]])))

    def decoded_bytes(self, segment: Segment, sample: pa.RecordBatch) -> float:
        batches = range(self._file.num_record_batches)[segment.start : segment.end]
        return float(sample.get_total_buffer_size() * len(batches))

    def batches(self, start: int, end: int | None, paths: Paths) -> Iterator[pa.RecordBatch]:
        wanted = {path[0] for path in paths}
        included = [index for index, name in enumerate(self.schema.names) if name in wanted]
        options = pa.ipc.IpcReadOptions(included_fields=included)
        file = pa.ipc.open_file(self._stored, options=options)
        return map(file.get_batch, range(file.num_record_batches)[start:end])


class ArrowStream:
    """An Arrow IPC stream, as Hugging Face `datasets` saves. With no index, it is one group."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._first = file, pa.ipc.open_stream(file)
        self.schema = self._first.schema

    def group_weights(self) -> list[int]:
        return [1]

    def rows_before(self, start: int) -> int:
        return 0

    def decoded_bytes(self, segment: Segment, sample: pa.RecordBatch) -> float:
        return segment.nbytes

    def batches(self, start: int, end: int | None, paths: Paths) -> Iterator[pa.RecordBatch]:
        yield from self._first
        while self._file.read(1):  # streams joined with `cat`
            self._file.seek(-1, 1)
            stream = pa.ipc.open_stream(self._file)
            if stream.schema != self.schema:
                raise DamagedError("it joins Arrow streams with different fields. Keep them apart")
            yield from stream


TableFile = ParquetTable | ArrowFile | ArrowStream


@contextmanager
def open_table(content: Content, batch_bytes: int = BATCH_BYTES) -> Iterator[TableFile]:
    """Open a table of any of the three kinds. Arrow's errors in reading it become DamagedError."""
    with content.seekable() as file:
        has_index = file.read(6) == b"ARROW1"
        file.seek(0)
        try:
            if content.format == "parquet":
                yield ParquetTable(file, batch_bytes)
            else:
                yield ArrowFile(file) if has_index else ArrowStream(file)
        except MemoryError as error:
            raise DamagedError(
                "a group of its rows is damaged or too large for memory. "
                "Write it again with fewer rows in a group"
            ) from error
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the file's
                raise
            cause = " ".join(str(error).split()).rstrip(".")
            cause = f"it is not a whole {content.format.title()} file ({cause})"
            raise DamagedError(
                Message("{}. Fetch or write it again, or check {input_format}", cause)
            ) from error
