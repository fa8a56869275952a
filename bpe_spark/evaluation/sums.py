"""The sums that tasks send to the driver. They stay small, and add up the same in any order."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from bpe_spark.arrays import I64

# A group's counts are those of its text, and then those of each tokenizer's tokens.
TEXT_COUNTS = ("documents", "bytes", "characters", "words")
TOKEN_COUNTS = (
    "tokens",
    "unknown_tokens",
    "single_byte_tokens",
    "partial_utf8_tokens",
    "documents_without_tokens",
    "round_trip_failures",
    "whitespace_only_failures",
)
EXCERPTS_KEPT, FAILURES_KEPT = 7, 2


class Excerpt(NamedTuple):
    """A short text to show. A group keeps those with the lowest `priority`."""

    priority: int
    text: str


class Failure(NamedTuple):
    """A failed round trip. `line` counts from the start of the file's segment in that split."""

    whitespace_only: bool
    split: int
    file: int
    line: int
    before: str
    text: str
    decoded: str


@dataclass(frozen=True, eq=False)
class GroupSums:
    """A group's counts and excerpts.

    `groups` is above 1 only in the sum of the groups that the report has no room for.
    """

    counts: I64
    excerpts: list[Excerpt] = field(default_factory=list)
    groups: int = 1

    def __add__(self, other: Self) -> "GroupSums":
        excerpts = sorted({*self.excerpts, *other.excerpts})[:EXCERPTS_KEPT]
        return GroupSums(self.counts + other.counts, excerpts)

    @property
    def nbytes(self) -> int:
        return int(self.counts[TEXT_COUNTS.index("bytes")])


@dataclass(frozen=True, eq=False)
class TokenSums:
    """How often one tokenizer gave each ID, and its first failures of either sort."""

    uses: I64
    failures: list[Failure]

    def __add__(self, other: Self) -> "TokenSums":
        return TokenSums(self.uses + other.uses, first_failures(self.failures + other.failures))


def first_failures(failures: Iterable[Failure]) -> list[Failure]:
    """Keep the first few failures that are in whitespace alone, and the first few others."""
    ordered = sorted(failures)
    return [
        failure
        for whitespace_only in (False, True)
        for failure in [f for f in ordered if f.whitespace_only == whitespace_only][:FAILURES_KEPT]
    ]


class LargestGroups:
    """Keeps the groups with the most text and those that the user named, and adds up the rest.

    Each group is given once, complete. Documents without a group have None for a name.
    """

    def __init__(self, most: int, named: set[str]) -> None:
        self._most, self._named = max(most, len(named)), named
        self._kept: dict[str | None, GroupSums] = {}
        self._rest: GroupSums | None = None

    def add(self, name: str | None, sums: GroupSums) -> None:
        self._kept[name] = sums
        if len(self._kept) > 2 * self._most:
            self._trim()

    def update(self, other: Self) -> None:
        for name, sums in other._kept.items():
            self.add(name, sums)
        if other._rest is not None:
            self._add_to_rest(other._rest)

    def result(self) -> tuple[dict[str | None, GroupSums], GroupSums | None]:
        """Return the kept groups, the largest first, and the sum of the rest if there is any."""
        self._trim()
        return {name: self._kept[name] for name in sorted(self._kept, key=self._rank)}, self._rest

    def _rank(self, name: str | None) -> tuple[int, bool, str]:
        return -self._kept[name].nbytes, name is None, name or ""

    def _trim(self) -> None:
        def priority(name: str | None) -> tuple[object, ...]:
            return name not in self._named, self._rank(name)

        for name in self._kept.keys() - heapq.nsmallest(self._most, self._kept, key=priority):
            self._add_to_rest(self._kept.pop(name))

    def _add_to_rest(self, sums: GroupSums) -> None:
        rest = self._rest or GroupSums(0 * sums.counts, groups=0)
        self._rest = GroupSums(rest.counts + sums.counts, groups=rest.groups + sums.groups)
