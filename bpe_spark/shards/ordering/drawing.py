"""Draw documents of a source, without replacement, until they have the wanted tokens.

Each document has a seeded key. All are taken as often as the whole source fits, and those below a
threshold once more. The threshold is found by adding up tokens in ever finer ranges of keys, so the
driver never sees a document.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bpe_spark.arrays import I64, U64, Array
from bpe_spark.shards.ordering.pools import Pool
from bpe_spark.shards.ordering.shuffle import shuffle_keys
from bpe_spark.shards.provenance import read_numbers

_BIN_BITS = 8
_TOLERANCE = 1e-4  # of the wanted tokens


@dataclass(frozen=True)
class Draw:
    """It takes `documents` and `tokens` so far. The threshold may yet rise by `2**open_bits`."""

    seed: int
    wanted: int
    copies: int
    documents: int
    tokens: int
    threshold: int = 0
    open_bits: int = 64

    @classmethod
    def of(cls, pools: Sequence[Pool], wanted: int, seed: int) -> Self:
        documents, tokens = sum(p.documents for p in pools), sum(p.tokens for p in pools)
        copies, rest = divmod(wanted, tokens or 1)
        return cls(seed, wanted, copies, copies * documents, copies * tokens, 0, 64 if rest else 0)

    @classmethod
    def of_all(cls, pools: Sequence[Pool]) -> Self:
        """Each document once."""
        return cls.of(pools, sum(pool.tokens for pool in pools), 0)

    def is_extra(self, first: int, count: int) -> Array:
        """Which of these documents come once more than `copies`."""
        if not self.threshold:
            return np.zeros(count, bool)
        return self._keys(first, count) <= np.uint64(self.threshold - 1)

    def histogram(self, pools: Sequence[Pool]) -> I64:
        """Documents and tokens in each part of the open range."""
        counts = np.zeros((2, 1 << _BIN_BITS), np.int64)
        for pool in pools:
            above = self._keys(pool.first, pool.shard.documents) - np.uint64(self.threshold)
            bins = above >> np.uint64(self.open_bits - _BIN_BITS)
            is_open = (bins < 1 << _BIN_BITS) & pool.is_kept()
            own = bins[is_open].astype(np.int64)
            np.add.at(counts[0], own, 1)
            np.add.at(counts[1], own, read_numbers(pool.shard, "tokens")[0][is_open])
        return counts

    def narrowed(self, counts: I64) -> Self:
        """Take the parts that fit. The next stays open, or is rounded if that is close enough."""
        documents, tokens = counts
        missing, bits = self.wanted - self.tokens, self.open_bits - _BIN_BITS
        taken = int(tokens.cumsum().searchsorted(missing, "right"))
        missing -= int(tokens[:taken].sum())
        is_settled = (
            documents[taken] == 1 or tokens[taken] <= _TOLERANCE * self.wanted or not missing
        )
        taken += bool(is_settled and 2 * missing > tokens[taken])
        return replace(
            self,
            documents=self.documents + int(documents[:taken].sum()),
            tokens=self.tokens + int(tokens[:taken].sum()),
            threshold=self.threshold + (taken << bits),
            open_bits=0 if is_settled else bits,
        )

    def _keys(self, first: int, count: int) -> U64:
        return shuffle_keys(first, count, self.seed)
