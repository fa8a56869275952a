"""The files of OLMo: a `.npy` of bare tokens, which has no NumPy header, and a `.csv.gz`.

The CSV has no header row, and a line `start,end,id,file,line` for each document. Best-fit packing
gives a long one two, for its whole rows and its remainder.
"""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bpe_spark.arrays import I64
from bpe_spark.shards.batches import Batch, to_arrow
from bpe_spark.shards.formats.base import FlatFormat, WriteIndex
from bpe_spark.shards.ordering.packing import PADDING, Segments
from bpe_spark.shards.rows import PADS, kinds_of
from bpe_spark.shards.shard import Shard, open_arrow

_COLUMNS = ["start", "end", "id", "file", "line"]


class Olmo(FlatFormat):
    suffixes = (".npy", ".csv.gz")

    @contextmanager
    def index_writer(self, shard: Shard) -> Iterator[WriteIndex]:
        def write(batch: Batch, offsets: I64) -> None:
            columns = [to_arrow(offsets[:-1]), to_arrow(offsets[1:])]
            columns += [_as_cell(batch["id"]), _as_cell(batch["file"]), batch["line"]]
            options = pyarrow.csv.WriteOptions(include_header=False)
            real = to_arrow(np.flatnonzero(kinds_of(batch) != PADS))
            pyarrow.csv.write_csv(pa.record_batch(columns, _COLUMNS).take(real), packed, options)

        with (
            shard.create(f"{shard.name}.csv.gz") as file,
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed,
        ):
            yield write

    def index_agrees(self, shard: Shard, segments: Segments) -> bool:
        with open_arrow(shard.file(".csv.gz")) as file:
            table = pyarrow.csv.read_csv(
                pa.CompressedInputStream(file, "gzip"),
                pyarrow.csv.ReadOptions(column_names=_COLUMNS, block_size=2**28),
                convert_options=pyarrow.csv.ConvertOptions(include_columns=_COLUMNS[:2]),
            )
        offsets, is_real = segments.offsets, segments.documents != PADDING
        expected = offsets[:-1][is_real], offsets[1:][is_real]
        return np.array_equal([table["start"], table["end"]], expected)


def _as_cell(texts: pa.Array) -> pa.Array:
    """OLMo splits lines before it minds quotes, and a spreadsheet would run a formula."""
    one_line = pc.replace_substring_regex(texts, r"[\p{Cc}\x{2028}\x{2029}]", "\ufffd")
    return pc.replace_substring_regex(one_line, r"^([=+@]|-.*[^0-9])", r"'\1")
