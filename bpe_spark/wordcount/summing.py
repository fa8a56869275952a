"""Add up one partition's words in bounded memory. What does not fit is split by hash, on disk."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import IO

import numpy as np

from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.counter import WordCounter

# Whether a partition is split shows in the order of its rows, so it is no option's to decide.
MOST_BYTES = 256 << 20
_WAYS, _BATCH_WORDS, _LEADERS = 16, 1 << 16, 1 << 10


def summed(batches: Iterable[WordBatch]) -> Iterator[WordBatch]:
    """Each word once. The most frequent come first; in a split partition, only the first 1,024."""
    with ExitStack() as stack:
        leaders, rest = WordCounter(), None
        for batch, is_all in _parts(batches, 0):
            if is_all:
                yield batch
                return
            rest = rest or stack.enter_context(tempfile.TemporaryFile())
            is_leader = np.arange(len(batch)) < _LEADERS
            leaders.add_batch(batch.where(is_leader))
            pickle.dump(batch.where(~is_leader), rest)
        yield leaders.sorted_batch()
        yield from _stored(rest) if rest else ()


def summed_by_source(batches: Iterable[WordBatch]) -> Iterator[WordBatch]:
    """Each source's sums in turn. The batches wait on disk until all have come."""

    def load(place: int) -> WordBatch:
        file.seek(place)
        batch: WordBatch = pickle.load(file)  # it has no name, so this process wrote it
        return batch

    places = defaultdict(list)
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            places[str(batch.source)].append(file.tell())
            pickle.dump(batch, file)
        for source in sorted(places):
            yield from (replace(own, source=source) for own in summed(map(load, places[source])))


def _parts(batches: Iterable[WordBatch], depth: int) -> Iterator[tuple[WordBatch, bool]]:
    """Sorted sums of disjoint sets of words, each with whether it is the only one."""
    counter, files = WordCounter(), list[IO[bytes]]()
    with ExitStack() as stack:

        def spill() -> None:
            if not files:
                files.extend(stack.enter_context(tempfile.TemporaryFile()) for _ in range(_WAYS))
            for way, words in counter.partitions(_WAYS, _BATCH_WORDS, salt=depth + 1):
                pickle.dump(words, files[way])
            counter.clear()

        for batch in batches:
            counter.add_batch(batch)
            if counter.least_bytes > MOST_BYTES and len(counter) > 1:
                spill()
        if not files:
            yield counter.sorted_batch(), depth == 0
            return
        spill()
        for file in files:
            yield from _parts(_stored(file), depth + 1)
            file.close()


def _stored(file: IO[bytes]) -> Iterator[WordBatch]:
    """It has no name, so only this process can have written it."""
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)
