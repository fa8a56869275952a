"""The requests that the training loop sends to the slices, and their answers.

Both travel as raw little-endian arrays, never as pickles.
"""

import json
import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from bpe_spark.arrays import I32, I64, Array
from bpe_spark.wordcount.batch import WordBatch

GAP = -1  # a slice's words lie end to end in one array of symbols, with this around each
NO_PAIRS = np.empty(0, np.int32)
_HEADER = struct.Struct("<4I")


class Ask(IntEnum):
    """The kinds of request."""

    SURVEY = 0  # answered by a Survey
    RECOUNT = 1  # by the NeighbourCounts of the tokens in [first, last)
    MERGE = 2  # likewise, after making those tokens
    WEIGH = 3  # by each token's count, as int64
    UNIGRAM = 4  # see `unigram`: its requests hold all that their answers depend on
    LOAD = 5  # by nothing, once the task holds slice number `first` of `last` slices


class Request(NamedTuple):
    """One request to all slices. `first` and `last` usually bound a range of token IDs."""

    ask: int
    first: int = 0
    last: int = 0
    payload: bytes = b""

    def to_bytes(self, new_pairs: I32) -> bytes:
        """Pack the request, with the merges that the slices have not seen yet."""
        header = _HEADER.pack(self.ask, self.first, self.last, len(new_pairs))
        return b"".join((header, new_pairs.data, self.payload))

    @classmethod
    def from_bytes(cls, data: bytes) -> tuple[Self, I32]:
        ask, first, last, cells = _HEADER.unpack_from(data)
        new_pairs = np.frombuffer(data, np.int32, cells, _HEADER.size).copy()
        return cls(ask, first, last, data[_HEADER.size + new_pairs.nbytes :]), new_pairs


class Exchange(Protocol):
    """The training loop's way to reach the slices."""

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        """Send the request to all slices, and return their answers. Their number may change.

        `pairs` has the left and right ID of every merge so far, this request's included, so that
        any slice can be rebuilt.
        """

    def close(self, finished: bool) -> None:
        """Release the slices, after training has finished or failed."""


class Answerer(Protocol):
    """A loaded slice, of any kind of model."""

    totals: dict[str, int]

    def answer(self, request: Request, new_pairs: I32) -> bytes: ...


Allocator = Callable[[str, int, Any], Array]  # returns zeros, given a name, a length and a type
SliceBuilder = Callable[[WordBatch, Allocator], Answerer]


def in_memory(name: str, length: int, dtype: Any) -> Array:
    """Allocate a slice's array in memory. It is the usual `Allocator`."""
    return np.zeros(length, dtype)


class NeighbourCounts(NamedTuple):
    """How often each of a range of tokens stands beside each of its neighbours.

    The i-th token's `keys` and `weights` are at `cuts[i] : cuts[i + 1]`. `bpe/neighbours.py` says
    what a key is.
    """

    cuts: I64
    weights: I64
    keys: I32

    def to_bytes(self) -> bytes:
        return b"".join((len(self.cuts).to_bytes(8, "little"), *(array.data for array in self)))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        cuts = np.frombuffer(data, np.int64, int.from_bytes(data[:8], "little"), 8)
        weights = np.frombuffer(data, np.int64, cuts[-1], 8 + cuts.nbytes)
        keys = np.frombuffer(data, np.int32, cuts[-1], 8 + cuts.nbytes + weights.nbytes)
        return cls(cuts, weights, keys)


def join_counts(parts: Sequence[NeighbourCounts]) -> NeighbourCounts:
    """Join the slices' neighbour counts end to end, so that `cuts` has a row for each slice."""
    cuts, entries = [], 0
    for part in parts:
        cuts.append(part.cuts + entries)
        entries += len(part.keys)
    weights, keys = [part.weights for part in parts], [part.keys for part in parts]
    return NeighbourCounts(np.concatenate(cuts), np.concatenate(weights), np.concatenate(keys))


class Survey(NamedTuple):
    """A slice's description of itself, which training asks for before it counts."""

    totals: dict[str, int]  # figures that add up across slices
    runs: I64  # how many neighbours each token has

    def to_bytes(self) -> bytes:
        return json.dumps(self.totals).encode() + b"\n" + self.runs.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        totals, _, runs = data.partition(b"\n")
        return cls(json.loads(totals), np.frombuffer(runs, np.int64))
