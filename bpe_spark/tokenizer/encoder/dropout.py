"""The random draws of BPE-dropout.

A document's key is a seeded hash of its text. Each piece has a SplitMix64 generator of its own,
started from that key and the piece's place in the document, so batches have no say in the draws.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bpe_spark.arrays import I64, Texts
from bpe_spark.kernels.intrinsics import get, put, shift_right, wrapping_add
from bpe_spark.kernels.jit import inline
from bpe_spark.tokenizer.options import Mode

_DRAW_BITS = 53
_STEP, _MIX_1, _MIX_2 = (
    bits - 2**64 for bits in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


class DropoutRng(NamedTuple):
    state: I64  # of one generator
    threshold: I64  # one value: a draw below it drops a merge


@dataclass(frozen=True, eq=False)
class Draws:
    """The randomness of a batch of documents."""

    threshold: int
    keys: I64  # by document
    starts: I64  # by document: where it starts in the text that is cut into pieces

    @classmethod
    def of(cls, mode: Mode, documents: Texts, starts: I64) -> Self:
        keys = documents.hashes(mode.seed).view(np.int64)
        return cls(int((mode.dropout or 0) * 2**_DRAW_BITS), keys, starts)

    def seeds(self, piece_starts: I64) -> I64:
        documents = self.starts.searchsorted(piece_starts, "right") - 1
        return self.keys[documents] + (piece_starts - self.starts[documents])


@inline
def _mix(bits: int) -> int:
    bits = (bits ^ shift_right(bits, 30)) * _MIX_1
    bits = (bits ^ shift_right(bits, 27)) * _MIX_2
    return bits ^ shift_right(bits, 31)


@inline
def reseed(rng: DropoutRng, seed: int) -> None:
    put(rng.state, 0, _mix(seed))


@inline
def drops(rng: DropoutRng) -> bool:
    state = wrapping_add(get(rng.state, 0), _STEP)
    put(rng.state, 0, state)
    return shift_right(_mix(state), 64 - _DRAW_BITS) < get(rng.threshold, 0)
