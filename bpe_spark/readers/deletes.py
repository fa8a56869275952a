"""Read which rows a table has deleted from a file. The driver locates these; tasks read them.

Delta and Iceberg store a deletion vector alike: its length, four magic bytes, a 64-bit Roaring
bitmap of row numbers, and a CRC-32 of those two. One that is in Delta's log has no length or CRC.
"""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64
from bpe_spark.errors import BpeSparkError
from bpe_spark.readers.batch import to_numpy
from bpe_spark.storage import Location
from bpe_spark.storage.row_groups import read_row_group

_MAGIC = bytes.fromhex("d1d33964")


class StoredVector(NamedTuple):
    """A deletion vector in a file. `size` counts its length and its CRC too."""

    file: Location
    offset: int
    size: int
    cardinality: int

    def rows(self) -> I64:
        data = self.file.read_bytes(self.offset, self.offset + self.size)
        if len(data) != self.size or zlib.crc32(data[4:-4]) != int.from_bytes(data[-4:]):
            raise ValueError("it is cut short, or fails its checksum")
        return _decode_vector(data[4:-4], self.cardinality)


class InlineVector(NamedTuple):
    """A deletion vector that is written out in Delta's log, which `file` names."""

    file: Location
    data: bytes
    cardinality: int

    def rows(self) -> I64:
        return _decode_vector(self.data, self.cardinality)


class PositionFile(NamedTuple):
    """Iceberg's Parquet file of paths and row numbers, which may list other data files too."""

    file: Location
    data_path: str

    def rows(self) -> I64:
        import pyarrow.compute as pc
        import pyarrow.parquet as pq

        deleted: list[I64] = [np.zeros(0, np.int64)]
        with self.file.open() as stored:
            table = pq.ParquetFile(
                stored, read_dictionary=["file_path"], page_checksum_verification=True
            )
            for group in range(table.num_row_groups):
                for rows in read_row_group(table, group, ["file_path", "pos"]):
                    positions = rows["pos"].filter(pc.equal(rows["file_path"], self.data_path))
                    deleted.append(to_numpy(positions.fill_null(-1)))  # -1 is then refused
        return np.concatenate(deleted)


Deletes = StoredVector | InlineVector | PositionFile


def deleted_rows(deletes: Iterable[Deletes], file: Location, row_count: int) -> I64:
    """Return the sorted numbers, from 0, of the rows that were deleted from a data file."""
    deleted: list[I64] = [np.zeros(0, np.int64)]
    for source in deletes:
        try:
            rows = source.rows()
            deleted.append(rows)
            if len(rows) and not 0 <= rows.min() <= rows.max() < row_count:
                raise ValueError("it names a row that is not there")
        except ImportError:
            problem = f"{file} has a deletion vector, which takes pyroaring to read"
            raise BpeSparkError(f"{problem}. On every host: pip install pyroaring.") from None
        except (ValueError, LookupError, OSError, pa.ArrowException) as error:
            cause = " ".join(str(error).split()).rstrip(".")[:300]
            raise BpeSparkError(
                f"Cannot read {source.file}, which says what was deleted from {file}: {cause}. "
                "Copy the table again, whole, or read it with Spark and pass the DataFrame."
            ) from error
    return np.unique(np.concatenate(deleted))


def _decode_vector(vector: bytes, cardinality: int) -> I64:
    from pyroaring import BitMap64

    if not vector.startswith(_MAGIC):
        raise ValueError("it has a deletion vector of an unknown kind")
    rows = np.array(BitMap64.deserialize(vector[len(_MAGIC) :]).to_array(), np.uint64)
    if len(rows) != cardinality:
        raise ValueError(f"it names {len(rows):,} rows, where the table counts {cardinality:,}")
    return rows.view(np.int64)
