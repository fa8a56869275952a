"""Write and read a word table's Parquet files, which have `word` (binary) and `count` (int64).

A table that keeps sources apart also has `source`. Each row group then holds one source, and the
file's footer lists them.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.arrays import Texts, offsets_of
from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.readers.batch import repeated
from bpe_spark.storage import Location
from bpe_spark.storage.commit import STAGING, WORK_FOLDER
from bpe_spark.storage.manifest import REWRITE, FileRecord, create_recorded
from bpe_spark.storage.row_groups import read_row_group
from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.table import TablePart

# Training divides a table among its slices by row groups, so they are small.
ROW_GROUP_BYTES = 1 << 19
_SOURCES_KEY = b"bpe_spark.row_group_sources"
_WORD_TYPES = {"binary", "large_binary", "binary_view", "string", "large_string", "string_view"}


class RowGroup(NamedTuple):
    part: TablePart
    number: int
    nbytes: int  # uncompressed


def write_words(
    folder: Location, name: str, batches: Iterable[WordBatch], by_source: bool = False
) -> FileRecord:
    columns, sources = {"word": pa.large_binary(), "count": pa.int64()}, []
    schema = pa.schema(columns | {"source": pa.large_string()} if by_source else columns)
    with (
        create_recorded(folder, name) as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="zstd",
            use_dictionary=["count", "source"],
            write_statistics=["count"],
            write_page_checksum=True,
            store_schema=False,
        ) as writer,
    ):
        for batch in batches:
            named = [repeated(batch.source, len(batch))] if batch.source else []
            table = pa.table([batch.words.to_arrow(), batch.counts, *named], schema=schema)
            marks = np.arange(0, batch.words.nbytes, ROW_GROUP_BYTES)
            edges = np.unique([*np.searchsorted(batch.words.offsets, marks), len(batch)]).tolist()
            for first, last in pairwise(edges):
                writer.write_table(table.slice(first, last - first), last - first)
                sources.append(batch.source)
        if by_source:
            writer.add_key_value_metadata({_SOURCES_KEY: json.dumps(sources)})
    return file.record


def row_groups(parts: Sequence[TablePart]) -> list[RowGroup]:
    """List the row groups of these parts, from their files' footers."""

    def read_footer(location: Location) -> dict[TablePart, list[RowGroup]]:
        by_part = defaultdict(list)
        with _open(location) as file:
            for number, source in enumerate(_sources(file)):
                nbytes = file.metadata.row_group(number).total_byte_size
                for part in {TablePart(location), TablePart(location, source)}:
                    by_part[part].append(RowGroup(part, number, nbytes))
        return by_part

    with ThreadPoolExecutor(16) as pool:
        footers = pool.map(read_footer, dict.fromkeys(part.file for part in parts))
        groups = {part: listed for footer in footers for part, listed in footer.items()}
    return [group for part in parts for group in groups.get(part, ())]


def _sources(file: pq.ParquetFile) -> list[str | None]:
    """Return the source of each row group."""
    listed = (file.metadata.metadata or {}).get(_SOURCES_KEY)
    return json.loads(listed) if listed else [None] * int(file.num_row_groups)


def read_words(
    location: Location, groups: Sequence[int] | None = None, weight: int = 1
) -> Iterator[WordBatch]:
    """Yield batches without the rows that stand for no text: an empty word, or a count of 0."""
    with _open(location) as file:
        rows = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        sources, before = _sources(file), offsets_of(rows).tolist()
        for group in range(len(rows)) if groups is None else groups:
            first_row = before[group] + 1
            for records in read_row_group(file, group, ["word", "count"], 1 << 18):
                batch = _checked_words(location, records, first_row)
                first_row += len(batch)
                batch = batch.where((batch.counts > 0) & (batch.lengths > 0))
                counts = batch.counts if weight == 1 else batch.counts * weight
                yield WordBatch(batch.words, counts, source=sources[group])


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
