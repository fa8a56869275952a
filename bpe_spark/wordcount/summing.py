"""Add up one partition's words in bounded memory. Words that do not fit spill to disk by hash."""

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

# Spilling changes the order of a partition's rows, so this limit is fixed and not an option.
MOST_BYTES = 256 << 20
_SPILL_FILES, _BATCH_WORDS, _TOP_WORDS = 16, 1 << 16, 1 << 10


def summed(batches: Iterable[WordBatch]) -> Iterator[WordBatch]:
    """Yield each word once with its total count, most frequent first.

    If the partition had to spill, only the first 1,024 words are sure to be in that order.
    """
    with ExitStack() as stack:
        top_words, rest = WordCounter(), None
        for batch, is_all in _parts(batches, 0):
            if is_all:
                yield batch
                return
            rest = rest or stack.enter_context(tempfile.TemporaryFile())
            is_top = np.arange(len(batch)) < _TOP_WORDS
            top_words.add_batch(batch.where(is_top))
            pickle.dump(batch.where(~is_top), rest)
        yield top_words.sorted_batch()
        yield from _read_spill(rest) if rest else ()


def summed_by_source(batches: Iterable[WordBatch]) -> Iterator[WordBatch]:
    """Yield the sums of one source after another. Batches wait on disk until all have arrived."""

    def load(offset: int) -> WordBatch:
        file.seek(offset)
        batch: WordBatch = pickle.load(file)  # safe: no other process can name the file
        return batch

    offsets = defaultdict(list)
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            offsets[str(batch.source)].append(file.tell())
            pickle.dump(batch, file)
        for source in sorted(offsets):
            sums = summed(map(load, offsets[source]))
            yield from (replace(batch, source=source) for batch in sums)


def _parts(batches: Iterable[WordBatch], depth: int) -> Iterator[tuple[WordBatch, bool]]:
    """Yield sorted sums of disjoint sets of words, each with whether it is the only set."""
    counter, files = WordCounter(), list[IO[bytes]]()
    with ExitStack() as stack:

        def spill() -> None:
            if not files:
                files.extend(
                    stack.enter_context(tempfile.TemporaryFile()) for _ in range(_SPILL_FILES)
                )
            for number, words in counter.partitions(_SPILL_FILES, _BATCH_WORDS, salt=depth + 1):
                pickle.dump(words, files[number])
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
            yield from _parts(_read_spill(file), depth + 1)
            file.close()


def _read_spill(file: IO[bytes]) -> Iterator[WordBatch]:
    """Yield a spill file's batches. Unpickling is safe: no other process can name the file."""
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)
