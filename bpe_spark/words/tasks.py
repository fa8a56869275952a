"""What executors do to make a word table.

A map task counts its splits in one capped table, and sends it through Spark's shuffle as batches
of flat arrays, keyed by partition. Its tallies go the same way, so that they are summed exactly
when its words are. A reduce task adds up one partition and writes it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.words.batch import WordBatch
from bpe_spark.words.table import part_name

if TYPE_CHECKING:
    from bpe_spark.words.counter import WordCounter
    from bpe_spark.words.parquet import RowGroup

Shuffled = tuple[int, WordBatch | dict[int, Tally]]
# PySpark buffers a number of records and not of bytes, so records stay small.
_WORDS_PER_RECORD = 1 << 16


@dataclass
class WrittenPart:
    file: FileRecord
    totals: dict[str, int]
    tallies: dict[int, Tally] = field(default_factory=dict)


@dataclass(frozen=True)
class CountTask:
    options: ReadOptions
    pre_tokenizer: PreTokenizer
    partitions: int
    table_bytes: int
    work: Location

    def __call__(self, splits: Iterable[InputSplit]) -> Iterator[Shuffled]:
        from bpe_spark.words.counter import WordCounter

        counter, tallies = WordCounter(), {}
        for split in splits:
            tallies[split.index] = Tally()
            yield from self._count(split, tallies[split.index], counter)
        yield from _flush(counter, self.partitions)
        yield 0, tallies

    def _count(self, split: InputSplit, tally: Tally, counter: "WordCounter") -> Iterator[Shuffled]:
        from bpe_spark.corpus.batch import texts_of
        from bpe_spark.corpus.read import read_split

        find_seam = self.pre_tokenizer.find_seam
        for batch in read_split(split, self.options, tally, self.work, find_seam=find_seam):
            read = texts_of(batch)
            texts, changed = self.pre_tokenizer.normalized(read)
            tally.normalized += len(changed)
            tally.added_bytes += texts.nbytes - read.nbytes
            for bounds in self.pre_tokenizer.chunks(texts):
                if counter.bytes_after(bounds) > self.table_bytes:
                    yield from _flush(counter, self.partitions)
                counter.add(texts.data, bounds)


def deal_words(partitions: int, weighted: Iterable[tuple["RowGroup", int]]) -> Iterator[Shuffled]:
    """Send row groups of existing tables through the shuffle, each with its weight."""
    from bpe_spark.words.counter import WordCounter
    from bpe_spark.words.parquet import read_words

    counter = WordCounter()
    for group, weight in weighted:
        for batch in read_words(group.file, [group.number], weight):
            counter.add_batch(batch)
        yield from _flush(counter, partitions)


def add_steps(steps: list[Location], folder: Location, partition: int) -> WrittenPart:
    from bpe_spark.words.parquet import read_words

    batches = (batch for step in steps for batch in read_words(step / part_name(partition)))
    return write_part(folder, partition, ((partition, batch) for batch in batches))


def write_part(folder: Location, partition: int, items: Iterable[Shuffled]) -> WrittenPart:
    from bpe_spark.words.parquet import write_words
    from bpe_spark.words.summing import summed

    tallies: dict[int, Tally] = {}
    totals = dict.fromkeys(["distinct_words", "word_bytes", "words", "text_bytes"], 0)

    def words() -> Iterator[WordBatch]:
        for _, item in items:
            if isinstance(item, WordBatch):
                yield item
            else:
                tallies.update(item)

    def tallied(batch: WordBatch) -> WordBatch:
        counts = len(batch), batch.words.nbytes, int(batch.counts.sum()), batch.text_bytes
        totals.update({name: totals[name] + n for name, n in zip(totals, counts, strict=True)})
        return batch

    record = write_words(folder, part_name(partition), map(tallied, summed(words())))
    return WrittenPart(record, totals, tallies)


def _flush(counter: "WordCounter", partitions: int) -> Iterator[Shuffled]:
    yield from counter.partitions(partitions, _WORDS_PER_RECORD)
    counter.clear()
