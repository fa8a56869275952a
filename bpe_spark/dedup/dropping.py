"""Drop the duplicate and blocklisted documents of an input split while a task reads it."""

from collections.abc import Iterator

import numpy as np
import xxhash

from bpe_spark.dedup.hash_join import LeftOut, is_among, numbers_in
from bpe_spark.dedup.keys import keys_of
from bpe_spark.errors import refusal
from bpe_spark.readers.batch import Batch, texts_of, to_arrow
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import CountDropped, InputSplit
from bpe_spark.storage.commit import WORK_FOLDER


class Dropper:
    """Drops the documents that `left_out` names by their number in the split.

    Those numbers hold only for the documents that were hashed, and `keys_checksum` says which
    those were.
    """

    def __init__(
        self,
        left_out: tuple[LeftOut, ...],
        keys_checksum: str,
        split: InputSplit,
        options: ReadOptions,
    ) -> None:
        self._split, self._has_mask = split, options.has_mask
        self._numbers = [(dropped.reason, numbers_in(dropped)) for dropped in left_out]
        self._expected_checksum, self._checksum = keys_checksum, xxhash.xxh3_128()
        self._documents_read = 0

    def kept(self, batches: Iterator[Batch], count_dropped: CountDropped) -> Iterator[Batch]:
        return filter(len, (self._without_dropped(batch, count_dropped) for batch in batches))

    def require_same_documents(self) -> None:
        """Fail the task, and so all that it wrote, unless it read what was hashed."""
        if self._expected_checksum != self._checksum.hexdigest():
            files = [str(segment.input.location) for segment in self._split.segments]
            raise refusal(
                "{} gave other documents than when it was hashed, so the wrong ones would be left "
                "out. Once the input stays as it is, delete {} in the {output} and run it again.",
                *(files[0] + f" or a file up to {files[-1]}" * bool(files[1:]), WORK_FOLDER),
            )

    def _without_dropped(self, batch: Batch, count_dropped: CountDropped) -> Batch:
        self._checksum.update(keys_of(batch, self._has_mask).tobytes())
        is_kept = np.ones(len(batch), bool)
        for reason, numbers in self._numbers:
            is_dropped = is_among(numbers, self._documents_read, len(batch))
            count_dropped(np.diff(texts_of(batch).offsets)[is_dropped].tolist(), reason)
            is_kept &= ~is_dropped
        self._documents_read += len(batch)
        return batch if is_kept.all() else batch.take(to_arrow(np.flatnonzero(is_kept)))
