"""What training is asked for, and what it learns."""

from dataclasses import dataclass
from typing import NamedTuple

BASE_TOKENS = 256
UNLIMITED = 1 << 62


class Merge(NamedTuple):
    left: int
    right: int
    frequency: int


@dataclass(frozen=True)
class Goal:
    """With the words, this decides the merges."""

    merges: int
    min_frequency: int = 2
    max_token_length: int = UNLIMITED
    reserved: frozenset[bytes] = frozenset()  # what no learned token may spell

    @property
    def tokens(self) -> int:
        return BASE_TOKENS + self.merges
