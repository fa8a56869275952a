"""What the normalizers' kernels share: replacing characters, and room to write them.

A kernel reads `data` and `offsets`, fills an `Output`, and returns False if that is too small.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, PADDING, U8, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.word_keys import same_bytes

SEVERAL = sys.maxunicode + 1


class Replacements(NamedTuple):
    """`table[c]` replaces code point c, unless it is SEVERAL plus an index into `sequences`."""

    table: I32
    sequences: I32  # code points, with a 0 after each sequence


class Output(NamedTuple):
    data: U8
    offsets: I64
    scratch: I64


def replacements_of(mapping: dict[int, str]) -> Replacements:
    table, sequences = np.arange(SEVERAL, dtype=np.int32), list[int]()
    for code, text in mapping.items():
        if len(text) == 1:
            table[code] = ord(text)
        else:
            table[code] = SEVERAL + len(sequences)
            sequences += [*map(ord, text), 0]
    return Replacements(table, np.array(sequences, np.int32))


def rewrite(texts: Texts, run: Callable[[U8, I64, Output], bool]) -> Texts:
    room = texts.nbytes + texts.nbytes // 2 + 4 * PADDING  # what is never written takes no memory
    while True:
        offsets = np.zeros_like(texts.offsets)
        output = Output(np.empty(room, np.uint8), offsets, np.empty(room // 8, np.int64))
        if run(texts.data, texts.offsets, output):
            return Texts(output.data[: offsets[-1] + PADDING], offsets)
        room *= 3


def differing(old: Texts, new: Texts) -> I64:
    """The indices of the texts that are not the same in both."""
    differs = np.zeros(len(old), np.uint8)
    _compare(old.data, old.offsets, new.data, new.offsets, differs)
    return np.flatnonzero(differs)


@kernel
def _compare(old: U8, old_offsets: I64, new: U8, new_offsets: I64, differs: U8) -> None:
    for text in range(len(differs)):
        old_start, new_start = get(old_offsets, text), get(new_offsets, text)
        size = get(old_offsets, text + 1) - old_start
        is_as_long = size == get(new_offsets, text + 1) - new_start
        if not (is_as_long and same_bytes(old, old_start, new, new_start, size)):
            put(differs, text, 1)


@inline
def has_room(target: U8, size: int) -> bool:
    return size + PADDING <= len(target)
