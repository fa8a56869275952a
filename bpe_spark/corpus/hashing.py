"""The hashes of an input split's texts or IDs, for `matching`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Texts
from bpe_spark.corpus.batch import Batch, texts_of, to_arrow, to_numpy
from bpe_spark.corpus.matching import LISTED, Hashed, hashes_of, is_among, numbers_in
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import read_split
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally


def hash_texts(
    options: ReadOptions, compared: Callable[[Batch], Texts], split: InputSplit
) -> Iterator[Hashed]:
    for batch, numbers, kept in _numbered(split, options):
        yield Hashed(split.index, numbers[kept], hashes_of(compared(batch))[kept])


def hash_ids(options: ReadOptions, split: InputSplit) -> Iterator[Hashed]:
    """Of the documents that have one, or of all in a list."""
    for batch, numbers, _ in _numbered(split, options):
        if options.is_id_list:
            yield Hashed(LISTED, numbers, hashes_of(_trimmed(texts_of(batch).to_arrow())))
        else:
            known = batch.append_column("number", to_arrow(numbers)).select(["id", "number"])
            known = known.drop_null()
            yield Hashed(split.index, to_numpy(known["number"]), hashes_of(_trimmed(known["id"])))


def _trimmed(ids: pa.Array) -> Texts:
    import pyarrow.compute as pc

    return Texts.from_arrow(pc.ascii_trim_whitespace(ids.cast(pa.large_string())))


def _numbered(split: InputSplit, options: ReadOptions) -> Iterator[tuple[Batch, I64, I64]]:
    """Each batch, its documents' numbers, and the rows that are not left out already."""
    left_out, first, tally = list(map(numbers_in, split.left_out)), 0, Tally()
    columns = ["id"] if options.exclude_ids else []
    for batch in read_split(replace(split, left_out=()), options, tally, columns=columns):
        is_kept = np.ones(len(batch), bool)
        for numbers in left_out:
            is_kept &= ~is_among(numbers, first, len(batch))
        yield batch, np.arange(first, first + len(batch)), np.flatnonzero(is_kept)
        first += len(batch)
        tally.rejects.clear()
