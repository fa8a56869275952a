"""What the driver asks of the slices and what they answer, as raw little-endian arrays."""

import json
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol, Self

import numpy as np

from bpe_spark.arrays import I32, I64


class Ask(IntEnum):
    SURVEY = 0  # answered by a Survey
    RECOUNT = 1  # by the Tallies of the tokens in [first, last)
    MERGE = 2  # likewise, after making those tokens


class Request(NamedTuple):
    ask: int
    first: int = 0
    last: int = 0


class Exchange(Protocol):
    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        """Get one answer per slice, however many slices there are by now.

        `pairs` is the left and right ID of every merge so far, this request's included, so that
        any slice can be rebuilt.
        """


class Tallies(NamedTuple):
    """Weights by neighbour key. The i-th token's are at `cuts[i] : cuts[i + 1]`."""

    cuts: I64
    weights: I64
    keys: I32

    def to_bytes(self) -> bytes:
        return b"".join(array.data for array in self)

    @classmethod
    def from_bytes(cls, data: bytes, tokens: int) -> Self:
        cuts = np.frombuffer(data, np.int64, tokens + 1)
        weights = np.frombuffer(data, np.int64, cuts[-1], cuts.nbytes)
        keys = np.frombuffer(data, np.int32, cuts[-1], cuts.nbytes + weights.nbytes)
        return cls(cuts, weights, keys)


class Survey(NamedTuple):
    totals: dict[str, int]  # figures that add up across slices
    runs: I64  # how many tallies each token has

    def to_bytes(self) -> bytes:
        return json.dumps(self.totals).encode() + b"\n" + self.runs.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        totals, _, runs = data.partition(b"\n")
        return cls(json.loads(totals), np.frombuffer(runs, np.int64))


def pack_request(request: Request, unseen_pairs: I32) -> bytes:
    return np.array(request, np.int32).tobytes() + unseen_pairs.tobytes()


def unpack_request(data: bytes) -> tuple[Request, I32]:
    values = np.frombuffer(data, np.int32)
    return Request(*values[:3].tolist()), values[3:].copy()
