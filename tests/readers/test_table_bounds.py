"""A small file of repeats is decoded a little at a time."""

import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import plan_corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.stats import ReadStats
from bpe_spark.storage import Location

ROWS, LENGTH = 2000, 200_000
CODED = pa.DictionaryArray.from_arrays([None, 0, *[1] * ROWS], ["a", "x" * LENGTH])
WRITERS = {
    "dictionary": lambda path: pq.write_table(pa.table({"text": CODED}), path, store_schema=False),
    "typed dictionary": lambda path: pq.write_table(pa.table({"text": CODED}), path),
    "prefixes": lambda path: pq.write_table(
        pa.table({"text": CODED.cast("string")}),
        path,
        use_dictionary=False,
        column_encoding="DELTA_BYTE_ARRAY",
    ),
    "arrow": lambda path: feather.write_feather(pa.table({"text": CODED}), path),
}


@pytest.mark.parametrize("layout", WRITERS)
def test_repeats_are_not_expanded_at_once(tmp_path, layout):
    WRITERS[layout](tmp_path / "a")
    options, stats, before = ReadOptions(), ReadStats(), pa.total_allocated_bytes()
    [split] = plan_corpus(list_files([Location.of(tmp_path / "a")], options, {}), options).splits
    held = [pa.total_allocated_bytes() - before for _ in read_split(split, options, stats)]
    assert stats.text_bytes == ROWS * LENGTH + 1
    assert max(held) < stats.text_bytes / 4


def test_rows_that_are_decoded_a_few_at_a_time_come_in_order_and_in_large_batches(tmp_path):
    texts = [f"{row} " * (700_000 if row in (0, 500) else 1000) for row in range(1000)]
    pq.write_table(pa.table({"text": texts, "id": range(1000)}), tmp_path / "a")
    options = ReadOptions()
    [split] = plan_corpus(list_files([Location.of(tmp_path / "a")], options, {}), options).splits
    batches = list(read_split(split, options, ReadStats(), columns=["id"]))
    assert [text.decode() for batch in batches for text in batch["text"].to_pylist()] == texts
    assert [int(id_) for batch in batches for id_ in batch["id"].to_pylist()] == [*range(1000)]
    assert len(batches) < 12
