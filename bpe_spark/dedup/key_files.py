"""Write documents' keys to files, and read selections of them for `hash_join`, in tasks."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from bpe_spark.arrays import I64, Array
from bpe_spark.dedup.hash_join import Hashed, LeftOut, is_among, numbers_in
from bpe_spark.dedup.keys import KeyStream, hashes_by, is_zero, keys_of, listed_keys
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import InputSplit
from bpe_spark.readers.stats import ReadStats
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, create_recorded


class HashedSplit(NamedTuple):
    """The file of an input split's keys, and its count of documents with no ID."""

    file: FileRecord
    checksum: str  # of `keys_of` its documents, whatever the file holds
    without_id: int
    first_without_id: str  # the file that has that document


class Selection(NamedTuple):
    """The documents of a stream that are in none of the `files` or, if `is_matched`, in one."""

    stream: KeyStream
    files: Sequence[LeftOut] = ()
    is_matched: bool = False

    def read(self) -> Iterator[tuple[I64, Array]]:
        """Yield the selected documents' numbers and keys."""
        if self.is_matched and not self.files:
            return
        matched_numbers, first = list(map(numbers_in, self.files)), 0
        for keys in self.stream.read():
            is_matched = np.zeros(len(keys), bool)
            for numbers in matched_numbers:
                is_matched |= is_among(numbers, first, len(keys))
            rows = np.flatnonzero(is_matched == self.is_matched)
            yield first + rows, keys[rows]
            first += len(keys)

    def hashed(self, by: str, owner: int) -> Iterator[Hashed]:
        for numbers, keys in self.read():
            hashes = hashes_by(keys, by)
            yield Hashed(owner, numbers[~is_zero(hashes)], hashes[~is_zero(hashes)])


def hash_split(
    folder: Location,
    name: str,
    options: ReadOptions,
    split: InputSplit,
    compared_keys: Callable[[Batch], Array] | None = None,
) -> HashedSplit:
    """Write the keys of an input split, or those that `compared_keys` makes in their place."""
    stats, checksum, sinks = ReadStats(), xxhash.xxh3_128(), list[RecordSink]()
    columns, without_id, first_file = [] if options.is_id_list else ["id"], 0, ""
    with create_recorded(folder, name, synced=False) as file:
        for batch in read_split(split, options, stats, columns=columns, on_segment=sinks.append):
            keys = listed_keys(batch) if options.is_id_list else keys_of(batch, options.has_mask)
            checksum.update(keys.tobytes())
            file.write((compared_keys(batch) if compared_keys else keys).tobytes())
            if count := int(np.count_nonzero(is_zero(keys["id"]))):
                without_id, input_file = without_id + count, sinks[-1].segment.input
                first_file = first_file or input_file.label or str(input_file.location)
            stats.rejects.clear()
            del sinks[:-1]
    return HashedSplit(file.record, checksum.hexdigest(), without_id, first_file)


def write_selected(folder: Location, name: str, selections: Sequence[Selection]) -> FileRecord:
    with create_recorded(folder, name) as file:
        for selection in selections:
            for _, keys in selection.read():
                file.write(keys.tobytes())
    return file.record
