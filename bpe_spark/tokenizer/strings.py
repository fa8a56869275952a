"""Pack Python strings as UTF-8 in one pass, without holding the GIL.

CPython keeps each character of a string in one, two or four bytes, as its widest needs. The kernels
read that memory in place. `str.encode` is the plain version.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from bpe_spark.arrays import I64, PADDING, U8, U32, Array, Texts
from bpe_spark.kernels.intrinsics import NARROWED, get, narrow, put, store64
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.kernels.numba_private import array_at, bind, string_at
from bpe_spark.pretokenize.characters import write_character

_TABLED = 1 << 16
_SIZE_SHIFT = 24
_SURROGATE = 1 << 31


def packed_strings(strings: Sequence[str]) -> Texts | None:
    """Return the strings as UTF-8, or None if one holds a lone surrogate.

    The caller must check that each is a `str`, because the kernels do not.
    """
    addresses = np.fromiter(map(id, strings), np.int64, len(strings))
    data = np.empty(_most_bytes(addresses) + PADDING, np.uint8)
    offsets = np.zeros(len(strings) + 1, np.int64)
    return Texts(data, offsets) if _pack(_encodings(), addresses, data, offsets) else None


def bound_packer(addresses: I64, texts: Texts) -> Callable[[], bool]:
    """Return a call that does as `packed_strings` does, into `texts`, which must have room."""
    return bind(_pack, _encodings(), addresses, texts.data, texts.offsets)


@functools.cache
def _encodings() -> U32:
    """Return a table by code point: its one to three UTF-8 bytes, with their number above."""
    code = np.arange(_TABLED, dtype=np.uint32)
    last, middle = 0x80 | code & 0x3F, 0x80 | code >> 6 & 0x3F
    table = (0xE0 | code >> 12 | middle << 8 | last << 16 | 3 << _SIZE_SHIFT).astype(np.uint32)
    table[:0x800] = (0xC0 | code >> 6 | last << 8 | 2 << _SIZE_SHIFT)[:0x800]
    table[:0x80] = code[:0x80] | 1 << _SIZE_SHIFT
    table[0xD800:0xE000] = _SURROGATE
    return table


@kernel
def _most_bytes(addresses: I64) -> int:
    total = 0
    for index in range(len(addresses)):
        _, length, width = string_at(get(addresses, index))
        total += length * (width + 1)
    return total


@inline
def _append(encodings: U32, characters: Array, data: U8, out: int) -> int:
    """Write one string's UTF-8 at `data[out]`. Return where it ends, or -1 for a surrogate."""
    seen = 0
    for first in range(0, len(characters), NARROWED):
        if first + NARROWED <= len(characters) and narrow(data, out, characters, first):
            out += NARROWED
            continue
        for index in range(first, min(first + NARROWED, len(characters))):
            code = get(characters, index)
            if code >= _TABLED:
                out = write_character(data, out, code)
                continue
            encoding = get(encodings, code)
            store64(data, out, encoding)
            out, seen = out + (encoding >> _SIZE_SHIFT & 3), seen | encoding
    return -1 if seen & _SURROGATE else out


@kernel
def _pack(encodings: U32, addresses: I64, data: U8, offsets: I64) -> bool:
    out = 0
    for index in range(len(addresses)):
        start, length, width = string_at(get(addresses, index))
        if width == 1:
            out = _append(encodings, array_at(start, length, np.uint8), data, out)
        elif width == 2:
            out = _append(encodings, array_at(start, length, np.uint16), data, out)
        else:
            out = _append(encodings, array_at(start, length, np.uint32), data, out)
        if out < 0:
            return False
        put(offsets, index + 1, out)
    return True
