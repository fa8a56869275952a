"""Cut and join a stream of batches, so that they have the size that the next step wants."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from bpe_spark.arrays import I64, offsets_of
from bpe_spark.readers.batch import Batch, joined

_MOST_JOINED = 4096  # each batch that waits holds some memory besides its data


def one_per_row(batch: Batch) -> I64:
    return np.ones(len(batch), np.int64)


class Rebatcher:
    """Makes batches of up to `most_weight`, or of one heavier row, however the rows arrive.

    `weigh` gives each row's weight. A row that weighs nothing stays with the row before it.
    """

    def __init__(self, most_weight: int, weigh: Callable[[Batch], I64] = one_per_row) -> None:
        self.most_weight, self._weigh = most_weight, weigh
        self._held: list[Batch] = []
        self.weight = 0  # of the rows that are held

    def add(self, batch: Batch) -> Iterator[Batch]:
        """Take a batch, and yield those that are full."""
        weights, start = offsets_of(self._weigh(batch)), 0
        while start < len(batch):
            reach = weights[start] + self.most_weight - self.weight
            if not self._held:
                reach = max(reach, weights[start + 1])
            stop = int(weights.searchsorted(reach, "right")) - 1
            if stop > start:
                self._held.append(batch if stop - start == len(batch) else batch[start:stop])
                self.weight += int(weights[stop] - weights[start])
            if stop < len(batch) or self.weight >= self.most_weight:
                yield from self.flush()
            start = stop

    def flush(self) -> list[Batch]:
        held, self._held, self.weight = self._held, [], 0
        return [joined(held)] if held else []

    def rebatched(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield from self.add(batch)
        yield from self.flush()


def gathered(
    batches: Iterable[Batch], most_bytes: int, size_of: Callable[[Batch], int]
) -> Iterator[Batch]:
    """Join small batches and cut none, since each batch has a fixed cost further on."""

    def all_on_first_row(batch: Batch) -> I64:
        weights, nbytes = np.zeros(len(batch), np.int64), size_of(batch)
        is_large = nbytes > most_bytes // 2  # and so not worth the copy that joining makes
        weights[:1] = most_bytes if is_large else max(nbytes, most_bytes // _MOST_JOINED)
        return weights

    return Rebatcher(most_bytes, all_on_first_row).rebatched(batches)


def in_sizes(batches: Iterable[Batch], sizes: Iterable[int]) -> Iterator[Batch]:
    """Yield the same rows in batches of these lengths."""
    rebatcher = Rebatcher(0)
    resized = rebatcher.rebatched(batches)
    for size in sizes:
        rebatcher.most_weight = size
        yield next(resized)
