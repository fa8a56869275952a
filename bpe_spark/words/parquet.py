"""One Parquet file of a word table: `word` (binary) and `count` (int64)."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import REWRITE, FileRecord, create_recorded
from bpe_spark.storage.swap import STAGING, WORK_FOLDER
from bpe_spark.words.batch import WordBatch

# Row groups are the units that slices share out, so they are small.
ROW_GROUP_BYTES = 1 << 19
_WORD_TYPES = {"binary", "large_binary", "binary_view", "string", "large_string", "string_view"}


class RowGroup(NamedTuple):
    file: Location
    number: int
    nbytes: int  # uncompressed


def write_words(folder: Location, name: str, batches: Iterable[WordBatch]) -> FileRecord:
    schema = pa.schema({"word": pa.large_binary(), "count": pa.int64()})
    with (
        create_recorded(folder, name) as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="zstd",
            use_dictionary=["count"],
            write_statistics=["count"],
            write_page_checksum=True,
            store_schema=False,
        ) as writer,
    ):
        for batch in batches:
            table = pa.table([batch.words.to_arrow(), batch.counts], schema=schema)
            marks = np.arange(0, batch.words.nbytes, ROW_GROUP_BYTES)
            edges = np.unique([*np.searchsorted(batch.words.offsets, marks), len(batch)]).tolist()
            for first, last in pairwise(edges):
                writer.write_table(table.slice(first, last - first))
    return file.record


def row_groups(files: Sequence[Location]) -> list[RowGroup]:
    def sizes(location: Location) -> list[int]:
        with _open(location) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            return [group.total_byte_size for group in groups]

    with ThreadPoolExecutor(16) as pool:
        return [
            RowGroup(location, group, size)
            for location, found in zip(files, pool.map(sizes, files), strict=True)
            for group, size in enumerate(found)
        ]


def read_words(
    location: Location, groups: Sequence[int] | None = None, weight: int = 1
) -> Iterator[WordBatch]:
    """Yield batches without the rows that stand for no text: an empty word, or a count of 0."""
    with _open(location) as file:
        rows = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        for group in range(len(rows)) if groups is None else groups:
            first_row = sum(rows[:group]) + 1
            for records in file.iter_batches(
                1 << 18, [group], ["word", "count"], use_threads=False
            ):
                batch = _checked_words(location, records, first_row)
                first_row += len(batch)
                batch = batch.where((batch.counts > 0) & (batch.lengths > 0))
                yield batch if weight == 1 else WordBatch(batch.words, batch.counts * weight)


@contextmanager
def _open(location: Location) -> Iterator[pq.ParquetFile]:
    with location.open() as source:
        try:
            file = pq.ParquetFile(source, page_checksum_verification=True)
            _check_columns(location, file.schema_arrow)
            yield file
        except (pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            problem = f"{location} is damaged or is not a Parquet word table"
            raise refusal("{}: {}. {}", problem, cause, _remedy(location)) from error


def _remedy(location: Location) -> str | Message:
    outer, staging, inner = str(location).rpartition(f"/{STAGING}")
    if staging:  # the folder around it holds an output that the user still has
        return f"Delete {outer}{staging}, and run the command again."
    output, in_work, _ = inner.partition(f"/{WORK_FOLDER}/")
    return f"Delete {output}, and run the command again." if in_work else REWRITE


def _check_columns(location: Location, schema: pa.Schema) -> None:
    types = {field.name: field.type for field in schema}
    word, count = types.get("word", pa.null()), types.get("count", pa.null())
    word = word.value_type if pa.types.is_dictionary(word) else word
    whole_numbers = pa.types.is_integer(count) or (pa.types.is_decimal(count) and not count.scale)
    if str(word) not in _WORD_TYPES or not whole_numbers:
        columns = ", ".join(f"{name} ({kind})" for name, kind in types.items())
        raise BpeSparkError(
            f"{location} has the columns {columns}. A word table needs `word` (binary or string) "
            "and `count` (an integer); rename or cast them."
        )


def _checked_words(location: Location, records: pa.RecordBatch, first_row: int) -> WordBatch:
    counts = records["count"].cast(pa.int64())
    if counts.null_count:
        counts = counts.fill_null(-1)
    values = np.from_dlpack(counts).astype(np.int64)
    bad = values < 0
    if records["word"].null_count:
        bad |= records["word"].is_null().to_numpy(zero_copy_only=False)
    if bad.any():
        raise BpeSparkError(
            f"{location}, row {first_row + int(bad.argmax())}: a word is null, or its count is "
            "null or negative. Filter such rows out of the table."
        )
    return WordBatch(Texts.from_arrow(records["word"]), values)
