"""The tasks that executors run to make a word table.

A map task counts its input splits in a table of limited size, and sends that through Spark's
shuffle as batches of flat arrays, keyed by partition. Its stats go the same way, so that they are
summed exactly when its words are. A reduce task adds up one partition and writes it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.split_points import SplitPointFinder
from bpe_spark.readers.accounting import require_few_sources
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputSplit
from bpe_spark.readers.stats import ReadStats
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.table import part_name

if TYPE_CHECKING:
    from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder, Cut
    from bpe_spark.tokenizer.encoder.preparation import Preparation
    from bpe_spark.wordcount.counter import WordCounter
    from bpe_spark.wordcount.parquet import RowGroup

Shuffled = tuple[int, WordBatch | dict[int, ReadStats]]
# PySpark buffers a number of records and not of bytes, so records stay small.
_WORDS_PER_RECORD = 1 << 16


@dataclass
class WrittenPart:
    """The file that one reduce task wrote, with its totals."""

    file: FileRecord
    totals: dict[str, int]
    split_stats: dict[int, ReadStats]
    sources: dict[str, int]  # the bytes of text in each source, if they are kept apart


@dataclass(frozen=True)
class CountTask:
    """The map task: it reads input splits, and yields their word counts by partition."""

    options: ReadOptions
    pre_tokenizer: PreTokenizer
    partitions: int
    table_bytes: int
    work: Location
    by_source: bool = False
    special_tokens: Sequence[str] = ()  # not counted as words where a template writes them
    preparation: "Preparation | None" = None  # if the tokenizer does more than the rules say

    def __call__(self, splits: Iterable[InputSplit]) -> Iterator[Shuffled]:
        counters, split_stats = _Counters(self.partitions, self.table_bytes), {}
        rules = replace(self.pre_tokenizer, digits=None) if self.preparation else self.pre_tokenizer
        for split in splits:
            stats = split_stats[split.index] = ReadStats()
            for source, texts in self._texts(split, stats):
                for bounds in rules.chunks(texts):
                    yield from counters.add(source, texts.data, bounds)
        yield from counters.flush()
        yield 0, split_stats

    def _texts(self, split: InputSplit, stats: ReadStats) -> Iterator[tuple[str | None, Texts]]:
        """Yield the split's texts with their source, normalized and ready to cut into words."""
        from bpe_spark.readers.batch import by_value, ranges_in, texts_of
        from bpe_spark.readers.read import read_split

        find_point = self.pre_tokenizer.find_split_point
        columns = ["source"] if self.by_source else []
        if find_point and self.preparation:
            added = (token for token in self.preparation.added_tokens if not token.special)
            find_point = partial(
                _split_point_outside, [token.content.encode() for token in added], find_point
            )
        for batch in read_split(
            split, self.options, stats, self.work, find_split_point=find_point, columns=columns
        ):
            for source, rows in by_value(batch, "source") if self.by_source else [(None, batch)]:
                raw_texts, cut = texts_of(rows), None
                if self.special_tokens and (markup := ranges_in(rows, "markup")):
                    cut = self._finder.cut_within(raw_texts, markup)
                texts, normalized = self._prepared(raw_texts, cut)
                stats.normalized += normalized
                stats.added_bytes += texts.nbytes - raw_texts.nbytes
                yield source, texts

    def _prepared(self, texts: Texts, cut: "Cut | None") -> tuple[Texts, int]:
        """Return the normalized texts, and how many of them a normalizer changed."""
        if self.preparation is None:
            texts, changed = self.pre_tokenizer.normalized(cut.parts if cut else texts)
            return texts, len(changed)
        parts = self.preparation.parts(texts, False, cut)
        return parts.texts, int(parts.changed.sum()) if self.pre_tokenizer.normalize else 0

    @cached_property
    def _finder(self) -> "AddedTokenFinder":
        from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder

        return AddedTokenFinder([AddedToken(0, token) for token in self.special_tokens])


def _split_point_outside(
    tokens: list[bytes], find: SplitPointFinder, data: bytes, start: int
) -> int | None:
    """Find a safe split point that cuts no added token, judging by the byte on either side."""
    split_point = find(data, start)
    while split_point is not None and any(
        data[split_point - 1 : split_point + 1] in token for token in tokens
    ):
        split_point = find(data, split_point)
    return split_point


class _Counters:
    """A word counter for each source. All are flushed when together they pass the limit."""

    def __init__(self, partitions: int, most_bytes: int) -> None:
        self._partitions, self._most_bytes = partitions, most_bytes
        self._counters: dict[str | None, WordCounter] = {}
        self._sizes: dict[str | None, int] = {}  # of every source so far
        self._nbytes = 0

    def add(self, source: str | None, data: U8, bounds: I64) -> Iterator[Shuffled]:
        if self._grow(source, bounds) > self._most_bytes:
            yield from self.flush()
            self._grow(source, bounds)
        self._counters[source].add(data, bounds)

    def flush(self) -> Iterator[Shuffled]:
        while self._counters:
            source, counter = self._counters.popitem()
            self._nbytes -= self._sizes[source]
            self._sizes[source] = 0
            for partition, batch in counter.partitions(self._partitions, _WORDS_PER_RECORD):
                yield partition, replace(batch, source=source)

    def _grow(self, source: str | None, bounds: I64) -> int:
        """Account for these words, and return the bytes that all counters will then take."""
        if source not in self._counters:
            from bpe_spark.wordcount.counter import WordCounter

            self._counters[source] = WordCounter()
        size = self._counters[source].bytes_after(bounds)
        self._nbytes += size - self._sizes.get(source, 0)
        self._sizes[source] = size
        require_few_sources(self._sizes)
        return self._nbytes


def repartition_words(
    partitions: int, weighted: Iterable[tuple["RowGroup", int]]
) -> Iterator[Shuffled]:
    """Send row groups of existing tables through the shuffle, each with its weight."""
    from bpe_spark.wordcount.counter import WordCounter
    from bpe_spark.wordcount.parquet import read_words

    counter = WordCounter()
    for group, weight in weighted:
        for batch in read_words(group.part.file, [group.number], weight):
            counter.add_batch(batch)
        yield from counter.partitions(partitions, _WORDS_PER_RECORD)
        counter.clear()


def add_steps(
    steps: list[Location], folder: Location, by_source: bool, partition: int
) -> WrittenPart:
    from bpe_spark.wordcount.parquet import read_words

    batches = (batch for step in steps for batch in read_words(step / part_name(partition)))
    return write_part(folder, partition, ((partition, batch) for batch in batches), by_source)


def write_part(
    folder: Location, partition: int, items: Iterable[Shuffled], by_source: bool = False
) -> WrittenPart:
    from bpe_spark.wordcount.parquet import write_words
    from bpe_spark.wordcount.summing import summed, summed_by_source

    split_stats: dict[int, ReadStats] = {}
    sources = Counter[str]()
    totals = dict.fromkeys(["distinct_words", "word_bytes", "words", "text_bytes"], 0)

    def words() -> Iterator[WordBatch]:
        for _, item in items:
            if isinstance(item, WordBatch):
                yield item
            else:
                split_stats.update(item)

    def add_to_totals(batch: WordBatch) -> WordBatch:
        counts = len(batch), batch.words.nbytes, int(batch.counts.sum()), batch.text_bytes
        totals.update({name: totals[name] + n for name, n in zip(totals, counts, strict=True)})
        if batch.source:
            sources[batch.source] += counts[-1]
        return batch

    sums = summed_by_source(words()) if by_source else summed(words())
    record = write_words(folder, part_name(partition), map(add_to_totals, sums), by_source)
    return WrittenPart(record, totals, split_stats, sources)
