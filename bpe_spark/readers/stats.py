"""Count what each task read, and add up the counts on the driver."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

from bpe_spark.readers.input_record import UnreadFile
from bpe_spark.readers.splits import InputSplit


class Reject(NamedTuple):
    """A bad record. `file` indexes `Corpus.files`, and `line` counts from the segment's start."""

    file: int
    line: int
    cause: str


@dataclass
class Counts:
    """How many records met each fate, and other facts about what was read."""

    documents: int = 0
    empty: int = 0
    rejected: int = 0
    filtered: int = 0  # by `where`
    excluded: int = 0  # by `exclude_ids`
    duplicate: int = 0
    overlong: int = 0  # conversations that do not fit a packed row
    text_bytes: int = 0
    replaced_surrogates: int = 0
    partly_rendered: int = 0  # conversations that a chat template leaves some text out of
    extra_samples: int = 0  # the documents that conversations gave beyond one each
    above_header: int = 0  # titles and blank rows of a CSV, which are no records
    fields: set[str] = field(default_factory=set)  # the wanted fields that some record has
    patterns: set[str] = field(default_factory=set)  # `exclude` globs that matched in an archive

    @property
    def records(self) -> int:
        return self.documents + self.empty + self.rejected + self.left_out - self.extra_samples

    @property
    def left_out(self) -> int:
        """The number of records that an option asked to leave out."""
        return self.filtered + self.excluded + self.duplicate + self.overlong

    def counts(self) -> dict[str, int]:
        """Return the counts by name. The rarer ones appear only if they are not zero."""
        names = [
            name for name in _COUNT_NAMES if name not in _OMITTED_IF_ZERO or getattr(self, name)
        ]
        return {"records": self.records} | {name: getattr(self, name) for name in names}

    def withdraw(self, sizes: Sequence[int], fate: str | None) -> None:
        """Take back documents of these sizes, which a later step has dropped.

        They move to the count that `fate` names. Rejects need none, since the sink counts them.
        """
        self.documents -= len(sizes)
        self.text_bytes -= sum(sizes)
        if fate:
            setattr(self, fate, getattr(self, fate) + len(sizes))

    def add(self, other: "Counts") -> None:
        for name in _COUNT_NAMES:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.fields |= other.fields
        self.patterns |= other.patterns


_COUNT_NAMES = [count.name for count in fields(Counts) if count.type is int]
LEFT_OUT = ("filtered", "excluded", "duplicate", "overlong")
_OMITTED_IF_ZERO = (*LEFT_OUT, "above_header", "partly_rendered", "extra_samples")


@dataclass
class ReadStats(Counts):
    """The counts of a split or a whole job, in all and by source.

    They are complete once the split has been read to its end. `rejects` stays empty if `read_split`
    has a folder to write them to.
    """

    sources: dict[str, Counts] = field(default_factory=dict)
    rejects: list[Reject] = field(default_factory=list)
    unread: list[UnreadFile] = field(default_factory=list)
    # By file index, the number of lines in each segment that a later split continues.
    lines: dict[int, int] = field(default_factory=dict)
    normalized: int = 0  # texts that a normalizer changed
    added_bytes: int = 0  # that the normalizer added; it may be negative

    def add_source(self, source: str, counts: Counts) -> None:
        self.add(counts)
        self.sources.setdefault(source, Counts()).add(counts)

    @classmethod
    def total(cls, split_stats: Iterable["ReadStats"]) -> Self:
        """Sum counts and unread files. Rejects stay with their splits: see `reject_lines`."""
        total = cls()
        for stats in split_stats:
            total.add(stats)
            total.unread += stats.unread
            total.normalized += stats.normalized
            total.added_bytes += stats.added_bytes
            for source, counts in stats.sources.items():
                total.sources.setdefault(source, Counts()).add(counts)
        return total


def line_offsets(
    splits: Sequence[InputSplit], split_stats: Sequence[ReadStats]
) -> list[dict[int, int]]:
    """Return, for each split and by file index, how many lines the earlier splits read."""
    lines_read: Counter[int] = Counter()
    offsets = []
    for split, stats in zip(splits, split_stats, strict=True):
        offsets.append({segment.file: lines_read[segment.file] for segment in split.segments})
        lines_read.update(stats.lines)
    return offsets


def reject_lines(
    splits: Sequence[InputSplit],
    split_stats: Sequence[ReadStats],
    spilled: Callable[[InputSplit], Iterable[bytes]] | None = None,
) -> Iterator[bytes]:
    """Yield the rejects as JSON Lines. `spilled` gives the lines of a split's spill file."""
    for split, stats, offsets in zip(
        splits, split_stats, line_offsets(splits, split_stats), strict=True
    ):
        if not stats.rejected:
            continue
        names = {segment.file: str(segment.input.location) for segment in split.segments}
        rejects = stats.rejects if spilled is None else map(json.loads, spilled(split))
        for file, line, cause in rejects:
            entry = {"file": names[file], "line": offsets[file] + line, "cause": cause}
            yield json.dumps(entry).encode() + b"\n"
