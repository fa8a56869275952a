"""Decide how many slices the word tables are cut into, and which words each slice loads."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bpe_spark.arrays import offsets_of, release_free_memory
from bpe_spark.errors import Message, refusal
from bpe_spark.progress import size_text
from bpe_spark.trainers.messages import Allocator, Answerer, SliceBuilder, in_memory
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.wordcount.batch import WordBatch, WordsByLanguage
from bpe_spark.wordcount.table import TablePart

if TYPE_CHECKING:
    from bpe_spark.wordcount.parquet import RowGroup

NO_WORDS = Message(
    "There are no words to train on. Check {input}, {text_field} and {min_word_count}."
)
# The driver sums every slice's answer, so slices should be neither tiny nor very many.
_LEAST_SLICE_BYTES, _MOST_USEFUL_SLICES = 8 << 20, 64
# A slice's memory for each byte of its row groups: at least, and to plan with.
_LEAST_MEMORY, _USUAL_MEMORY = 4, 8
# Where Spark does not say. Databricks serverless allows 1 GB, and Python itself takes some of it.
_ASSUMED_SLOT_BYTES = 700 << 20


class SliceCount(NamedTuple):
    """How many slices training wants, and how few it can make do with."""

    wanted: int
    least: int  # fewer would not fit in memory


def useful_slices(table_bytes: int) -> int:
    """Return the number of slices past which training gets no faster."""
    return min(table_bytes // _LEAST_SLICE_BYTES + 1, _MOST_USEFUL_SLICES)


def count_slices(
    table_bytes: int,
    spec: TrainerSpec,
    slots: int,
    most_slots: int | None,
    slot_bytes: int | None,
    is_elastic: bool,
) -> SliceCount:
    """Choose the number of slices by the table's size and the cluster's slots and memory.

    Refuse a table that cannot fit.
    """
    options, memory_factor = spec.options, 0.85 if spec.traits.learner == "pruning" else 1
    if spec.parent and spec.pre_tokenizer.traits.spans_words:
        memory_factor = 0.7  # a slice starts from tokens, and not from bytes
    least_bytes = table_bytes * memory_factor * _LEAST_MEMORY
    least = max(math.ceil(least_bytes / (slot_bytes or _ASSUMED_SLOT_BYTES)), 1)
    # Pruned or encoded words are fewer than the table says, and the other exchange maps files.
    is_known = options.min_word_count == 1 and not spec.parent and options.exchange == "resident"
    if is_known and most_slots and slot_bytes and least > most_slots:
        raise refusal(
            "The word table of {} needs over {} of memory, and Spark can give {:,} tasks of {} "
            "each. Give it more executors or more memory (spark.executor.memoryOverhead), raise "
            "{min_word_count}, or use {exchange:jobs}.",
            size_text(table_bytes),
            size_text(least_bytes),
            most_slots,
            size_text(slot_bytes),
        )
    if options.workers:
        return SliceCount(options.workers, min(least, options.workers, most_slots or least))
    useful = useful_slices(table_bytes)
    fitting = math.ceil(
        table_bytes * memory_factor * _USUAL_MEMORY / (slot_bytes or _ASSUMED_SLOT_BYTES)
    )
    wanted = max(useful if is_elastic else min(useful, slots), fitting)
    wanted = max(min(wanted, most_slots or (wanted if is_elastic else slots)), 1)
    return SliceCount(wanted, min(least, wanted))


@dataclass(frozen=True)
class SliceRows:
    """The words of one slice: some row groups, and of those every `stride`-th row."""

    groups: dict[TablePart, list[int]]
    weights: dict[TablePart, int]
    min_word_count: int
    first_row: int = 0
    stride: int = 1
    languages: Sequence[Sequence[TablePart]] = ()  # each language's files, for parity

    def load(self, build: SliceBuilder, allocate: Allocator = in_memory) -> Answerer:
        """Read the words, and build a slice of them."""
        pruned = Counter(pruned_text_bytes=0)
        release_free_memory()  # the worker may have counted before
        words = self._words(pruned)
        release_free_memory()
        loaded = build(words, allocate)
        del words
        release_free_memory()
        loaded.totals.update(pruned)
        return loaded

    def _words(self, pruned: Counter[str]) -> WordBatch:
        if not self.languages:
            return WordBatch.join(self.kept_batches(pruned))
        groups = ({file: self.groups[file] for file in files} for files in self.languages)
        by_language = [replace(self, groups=part, languages=())._words(pruned) for part in groups]
        return WordsByLanguage.of_languages(by_language)

    def text_bytes(self) -> int:
        return sum(batch.text_bytes for batch in self.kept_batches(Counter()))

    def count_codes(self, marking: int) -> Counter[int]:
        from bpe_spark.trainers.alphabet import count_codes

        return Counter(count_codes(self.kept_batches(Counter()), marking))

    def kept_batches(self, pruned: Counter[str]) -> Iterator[WordBatch]:
        """Yield the words that are frequent enough, and add the others' bytes to `pruned`."""
        from bpe_spark.wordcount.parquet import read_words

        for part, groups in self.groups.items():
            for rows in read_words(part.file, groups, self.weights[part]):
                rows_here = rows.where(np.arange(len(rows)) % self.stride == self.first_row)
                kept = rows_here.where(rows_here.counts >= self.min_word_count)
                if kept is not rows_here:
                    pruned["pruned_text_bytes"] += rows_here.text_bytes - kept.text_bytes
                yield kept


class Slicer:
    """Divides the row groups of word tables among any number of slices."""

    def __init__(
        self,
        weights: Mapping[TablePart, int],
        min_word_count: int,
        languages: Sequence[Sequence[TablePart]] = (),
    ) -> None:
        """`weights` has each file, and what its counts are multiplied by."""
        from bpe_spark.wordcount.parquet import row_groups

        self._groups = row_groups(list(weights))
        self._weights, self._min_word_count, self._languages = weights, min_word_count, languages
        self.nbytes = sum(group.nbytes for group in self._groups)

    def deal(self, slices: int) -> list[SliceRows]:
        """Divide the words into this many slices of about the same size.

        Slices share a row group only if there are too few, and each reads as few files as it can.
        """
        groups, count = self._groups, len(self._groups)
        if 0 < count < slices:
            sharers = Counter(index % count for index in range(slices))
            return [
                self._rows([groups[n % count]], n // count, sharers[n % count])
                for n in range(slices)
            ]
        # A file's words come by frequency, so each of its slices takes some from all over it.
        places = {file: place for place, file in enumerate(self._weights)}
        groups = sorted(groups, key=lambda group: (places[group.part], group.number % slices))
        ends = offsets_of([group.nbytes for group in groups])
        middles = (ends[:-1] + ends[1:]) / 2
        cuts = middles.searchsorted(np.linspace(0, ends[-1], slices + 1)[1:-1]).tolist()
        return [self._rows(groups[a:b], 0, 1) for a, b in pairwise([0, *cuts, count])]

    def _rows(self, groups: list["RowGroup"], first_row: int, stride: int) -> SliceRows:
        by_file: dict[TablePart, list[int]] = {}
        for group in groups:
            by_file.setdefault(group.part, []).append(group.number)
        weights = {file: self._weights[file] for file in by_file}
        languages = [[file for file in files if file in by_file] for files in self._languages]
        return SliceRows(by_file, weights, self._min_word_count, first_row, stride, languages)
