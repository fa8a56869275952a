"""An index: the order of a mix's documents, and none of their tokens.

A shard's only file is its provenance table, in Parquet, with one more column. That is the `address`
of each document's first token among the shards that the index points into. The index writes each
document's last separator itself. So it can cut a document short, and can point into llm.c's files,
where the separator comes first.
"""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from bpe_spark.arrays import Array, ranges_across
from bpe_spark.shards.formats.base import Format, ReadTokens, Write
from bpe_spark.shards.packing import PADDING, Fragments
from bpe_spark.shards.provenance import ADDRESS, read_numbers
from bpe_spark.shards.shard import Shard


class Index(Format):
    suffixes = ()

    def writer(self, shard: Shard) -> AbstractContextManager[Write]:
        return nullcontext(lambda _: None)

    def reader(self, shard: Shard) -> ReadTokens:
        raise TypeError("An index is read through the shards that it points into.")

    def agrees(self, shard: Shard, fragments: Fragments) -> bool:
        """Check that each document lies inside one of the shards that the index points into."""
        assert shard.indexed
        starts, lengths = read_numbers(shard, ADDRESS, "tokens")
        stops, edges = (
            starts + lengths - len(shard.layout.suffix),
            np.array(shard.indexed.addresses),
        )
        limits = edges.take(edges.searchsorted(starts, "right"), mode="clip")
        return bool((starts >= 0).all() and (stops <= limits).all())


class IndexReader:
    """Reads an index's stored tokens. `open_source` gives a reader of a shard's documents."""

    def __init__(
        self, shard: Shard, fragments: Fragments, open_source: Callable[[Shard], ReadTokens]
    ) -> None:
        assert shard.indexed
        self._layout, self._indexed, self._open_source = shard.layout, shard.indexed, open_source
        offsets, documents, skipped, are_last = fragments
        addresses = read_numbers(shard, ADDRESS)[0][documents] + skipped
        self._offsets, self._token_type = offsets.data, shard.layout.token_type
        self._addresses = np.where(documents == PADDING, PADDING, addresses).data
        # The tokens of each fragment that come from its source, which are all but a separator.
        self._copied = (np.diff(offsets) - are_last * len(shard.layout.suffix)).data

    def __call__(self, start: int, stop: int) -> Array:
        tokens, place = np.empty(stop - start, self._token_type), 0
        edges, opened = self._indexed.addresses, self._indexed.opened
        for fragment, low, high in ranges_across(self._offsets, start, stop):
            address, end = self._addresses[fragment], place + high - low
            if address == PADDING:
                tokens[place:end] = self._layout.pad_id
            else:
                if high > self._copied[fragment]:
                    tokens[end - 1], high = self._layout.eos_id, high - 1
                if low < high:
                    number = bisect_right(edges, address) - 1
                    if number not in opened:
                        opened[number] = self._open_source(self._indexed.shards[number])
                    address -= edges[number]
                    tokens[place : place + high - low] = opened[number](
                        address + low, address + high
                    )
            place = end
        return tokens
