"""The count of everything that a task read, and the sums that the driver makes of them."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

from bpe_spark.readers.splits import InputSplit


class Reject(NamedTuple):
    """`file` indexes `Corpus.files`, and `line` counts from the start of the segment."""

    file: int
    line: int
    cause: str


@dataclass
class Counts:
    documents: int = 0
    empty: int = 0
    rejected: int = 0
    filtered: int = 0
    excluded: int = 0
    duplicate: int = 0
    overlong: int = 0
    text_bytes: int = 0
    replaced_surrogates: int = 0
    partly_rendered: int = 0  # conversations that a chat template leaves some text out of
    extra_samples: int = 0  # documents of a conversation beyond its first
    above_header: int = 0  # titles and blank rows of a CSV, which are no records
    fields: set[str] = field(default_factory=set)  # of a template or a condition, that were met
    patterns: set[str] = field(default_factory=set)  # of `exclude`, that matched in an archive

    @property
    def records(self) -> int:
        return self.documents + self.empty + self.rejected + self.left_out - self.extra_samples

    @property
    def left_out(self) -> int:
        """Those that an option has asked to do without."""
        return self.filtered + self.excluded + self.duplicate + self.overlong

    def counts(self) -> dict[str, int]:
        names = [name for name in _COUNT_NAMES if name not in _IF_ANY or getattr(self, name)]
        return {"records": self.records} | {name: getattr(self, name) for name in names}

    def withdraw(self, sizes: Sequence[int], fate: str | None) -> None:
        """Documents of these sizes turn out to be none. A reject has its own count."""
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
_IF_ANY = (*LEFT_OUT, "above_header", "partly_rendered", "extra_samples")


@dataclass
class ReadStats(Counts):
    """Counts in all and by source. They are complete once the split has been read to its end.

    `lines` holds, by file index, the lines of each segment that a later split goes on from.
    `unread` holds (file, why). `rejects` stays empty where `read_split` has a folder for them.
    """

    sources: dict[str, Counts] = field(default_factory=dict)
    rejects: list[Reject] = field(default_factory=list)
    unread: list[tuple[str, str]] = field(default_factory=list)
    lines: dict[int, int] = field(default_factory=dict)
    normalized: int = 0  # texts that a normalizer changed
    added_bytes: int = 0  # by doing so; it may be negative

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
    """For each split, by file index: what makes its line numbers count from the file's start."""
    passed: Counter[int] = Counter()
    offsets = []
    for split, stats in zip(splits, split_stats, strict=True):
        offsets.append({segment.file: passed[segment.file] for segment in split.segments})
        passed.update(stats.lines)
    return offsets


def reject_lines(
    splits: Sequence[InputSplit],
    split_stats: Sequence[ReadStats],
    spilled: Callable[[InputSplit], Iterable[bytes]] | None = None,
) -> Iterator[bytes]:
    """The rejects as JSON Lines. `spilled` gives the lines of a split's spill file."""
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
