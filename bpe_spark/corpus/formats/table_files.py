"""Parquet and Arrow IPC files behind one face: a schema, and groups of rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from bpe_spark.corpus.batch import BATCH_BYTES
from bpe_spark.corpus.content import Content
from bpe_spark.corpus.streams import DamagedError
from bpe_spark.errors import Message

# A footer gives sizes before dictionaries are expanded, so it cannot be trusted for more rows.
_MAX_PARQUET_ROWS = 4096


class ParquetTable:
    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow.parquet as pq

        self._file = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        self.schema = self._file.schema_arrow

    def group_weights(self) -> list[int]:
        footer = self._file.metadata
        return [footer.row_group(group).total_byte_size for group in range(footer.num_row_groups)]

    def rows_before(self, start: int) -> int:
        return sum(self._file.metadata.row_group(group).num_rows for group in range(start))

    def batches(self, start: int, end: int | None, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for group in range(self._file.num_row_groups)[start:end]:
            facts = self._file.metadata.row_group(group)
            rows = BATCH_BYTES * facts.num_rows // max(facts.total_byte_size, 1)
            rows = min(max(rows, 1), _MAX_PARQUET_ROWS)
            yield from self._file.iter_batches(rows, [group], columns, use_threads=False)


class ArrowFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = pa.ipc.open_file(file)
        self.schema = self._file.schema

    def group_weights(self) -> list[int]:
        return [1] * int(self._file.num_record_batches)

    def rows_before(self, start: int) -> int:
        return sum(batch.num_rows for batch in self.batches(0, start, []))

    def batches(self, start: int, end: int | None, columns: list[str]) -> Iterator[pa.RecordBatch]:
        return map(self._file.get_batch, range(self._file.num_record_batches)[start:end])


class ArrowStream:
    """What Hugging Face `datasets` saves. It has no index, so it is one group."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._first = file, pa.ipc.open_stream(file)
        self.schema = self._first.schema

    def group_weights(self) -> list[int]:
        return [1]

    def rows_before(self, start: int) -> int:
        return 0

    def batches(self, start: int, end: int | None, columns: list[str]) -> Iterator[pa.RecordBatch]:
        yield from self._first
        while self._file.read(1):  # streams joined with `cat`
            self._file.seek(-1, 1)
            stream = pa.ipc.open_stream(self._file)
            if stream.schema != self.schema:
                raise DamagedError("it joins Arrow streams with different fields. Keep them apart")
            yield from stream


@contextmanager
def open_table(content: Content) -> Iterator[ParquetTable | ArrowFile | ArrowStream]:
    with content.seekable() as file:
        has_index = file.read(6) == b"ARROW1"
        file.seek(0)
        try:
            if content.format == "parquet":
                yield ParquetTable(file)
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
