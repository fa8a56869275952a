"""The files of OLMo: a `.npy` of bare tokens, which has no NumPy header, and a `.csv.gz`.

The CSV has no header row, and a line `start,end,id,file,line` for each document. Best-fit packing
gives a long one two, for its whole rows and its remainder. A loss mask is in a `.mask`, with a byte
for each token, as OLMo-core's `label_mask_paths` are.
"""

import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bpe_spark.readers.batch import to_arrow
from bpe_spark.shards.formats.base import FlatFormat, Write
from bpe_spark.shards.loss_mask import mask_of
from bpe_spark.shards.packing import PADDING, Fragments
from bpe_spark.shards.provenance import origins_of
from bpe_spark.shards.shard import Shard, open_arrow

_COLUMNS = ["start", "end", "id", "file", "line"]
_MASK = ".mask"  # not `.npy`, which a glob for the tokens would take too
_ROWS_AT_ONCE = 1 << 16


class Olmo(FlatFormat):
    suffixes = (".npy", ".csv.gz")

    def names(self, shard: Shard) -> list[str]:
        return super().names(shard) + ([shard.name + _MASK] if shard.layout.has_mask else [])

    @contextmanager
    def writer(self, shard: Shard) -> Iterator[Write]:
        if not shard.layout.has_mask:
            with super().writer(shard) as write:
                yield write
            return
        with super().writer(shard) as write, shard.create(shard.name + _MASK) as masks:
            yield lambda batch: (write(batch), masks.write(mask_of(batch).data))

    def write_index(self, shard: Shard, fragments: Callable[[], Fragments]) -> None:
        offsets, documents, *_ = fragments()
        real = np.flatnonzero(documents != PADDING)
        with (
            shard.create(f"{shard.name}.csv.gz") as file,
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed,
        ):
            for rows in np.split(real, range(_ROWS_AT_ONCE, len(real), _ROWS_AT_ONCE)):
                origins = origins_of(shard, documents[rows])
                columns = [to_arrow(offsets[rows]), to_arrow(offsets[rows + 1])]
                columns += [_as_cell(origins["id"]), _as_cell(origins["file"]), origins["line"]]
                options = pyarrow.csv.WriteOptions(include_header=False)
                pyarrow.csv.write_csv(pa.record_batch(columns, _COLUMNS), packed, options)

    def index_agrees(self, shard: Shard, fragments: Fragments) -> bool:
        with open_arrow(shard.file(".csv.gz")) as file:
            table = pyarrow.csv.read_csv(
                pa.CompressedInputStream(file, "gzip"),
                pyarrow.csv.ReadOptions(column_names=_COLUMNS, block_size=2**28),
                convert_options=pyarrow.csv.ConvertOptions(include_columns=_COLUMNS[:2]),
            )
        offsets, is_real = fragments.offsets, fragments.documents != PADDING
        expected = offsets[:-1][is_real], offsets[1:][is_real]
        return np.array_equal([table["start"], table["end"]], expected)


def _as_cell(texts: pa.Array) -> pa.Array:
    """Escape line ends, at which OLMo splits even in quotes, and a spreadsheet's formulas."""
    one_line = pc.replace_substring_regex(texts, r"[\p{Cc}\x{2028}\x{2029}]", "\ufffd")
    return pc.replace_substring_regex(one_line, r"^([=+@]|-.*[^0-9])", r"'\1")
