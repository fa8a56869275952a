"""The map and reduce tasks that evaluate tokenizers on the executors.

Tasks emit sums under a key: a group's name, or a tokenizer's or a split's number. Spark adds up
each key's sums, and each reducer then keeps only its largest groups, so that the driver is sent
little however many groups there are.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from bpe_spark.evaluation.options import EvaluateOptions
from bpe_spark.evaluation.sums import LargestGroups, TokenSums
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.splits import InputSplit
from bpe_spark.readers.stats import ReadStats
from bpe_spark.storage import Location
from bpe_spark.tokenizer.tokenizer import Tokenizer

KeyedSums = tuple[tuple[str, Any], Any]


@dataclass
class Gathered:
    """A reducer's sums: by group, by tokenizer (`tokens`) and by input split (`split_stats`)."""

    groups: LargestGroups
    tokens: dict[int, TokenSums] = field(default_factory=dict)
    split_stats: dict[int, ReadStats] = field(default_factory=dict)

    def update(self, other: "Gathered") -> None:
        self.groups.update(other.groups)
        self.tokens |= other.tokens
        self.split_stats |= other.split_stats


@dataclass(frozen=True)
class EvaluateTasks:
    """The two tasks of the job, with all that they need from the driver."""

    work: Location
    reading: ReadOptions
    options: EvaluateOptions
    tokenizers: Any  # as the runner shares them: each serialized, with its tokens' traits

    def measure(self, splits: Iterable[InputSplit]) -> Iterator[KeyedSums]:
        """Read input splits, and yield their sums under keys for the shuffle."""
        from bpe_spark.evaluation.measure import TokenizerMeter, measure_groups

        meters = [
            TokenizerMeter(Tokenizer.deserialize(serialized), traits, self.options.allow_special)
            for serialized, traits in self.tokenizers.value
        ]
        column = "source" if self.options.group_field is None else "group"
        for split in splits:
            stats = ReadStats()
            for batch in read_split(split, self.reading, stats, self.work, columns=[column]):
                for name, sums in measure_groups(batch, split.index, column, meters):
                    yield ("group", name), sums
            yield ("split", split.index), stats
        for index, meter in enumerate(meters):
            yield ("tokenizer", index), meter.sums

    def gather(self, partition: int, items: Iterable[KeyedSums]) -> Gathered:
        """Collect one partition's sums, keeping only its largest groups."""
        gathered = Gathered(LargestGroups(self.options.max_groups, self.options.named_groups))
        for (kind, key), value in items:
            if kind == "group":
                gathered.groups.add(key, value)
            elif kind == "tokenizer":
                gathered.tokens[key] = value
            else:
                gathered.split_stats[key] = value
        return gathered
