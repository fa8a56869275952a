"""A pool is the documents of one shard that a mix may draw: all, or all but some left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import Array, offsets_of
from bpe_spark.shards.shard import Shard
from bpe_spark.storage import Location


class Pool(NamedTuple):
    shard: Shard
    first: int  # the position of the shard's first document in its source
    documents: int
    tokens: int
    left_out: Location | None = None  # a file of their numbers in the shard, as int64

    def is_kept(self) -> Array:
        """For each document of the shard."""
        kept = np.ones(self.shard.documents, bool)
        if self.left_out:
            kept[np.frombuffer(self.left_out.read_bytes(), "<i8")] = False
        return kept


def pools_of(shards: Sequence[Shard]) -> list[Pool]:
    firsts = offsets_of([shard.documents for shard in shards])[:-1].tolist()
    return [
        Pool(shard, first, shard.documents, shard.tokens)
        for shard, first in zip(shards, firsts, strict=True)
    ]
