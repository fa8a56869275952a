"""Turn a word into a key of two 64-bit halves, for the hash tables of kernels.

A word of up to 15 bytes is stored in its key: the bytes, zeros, and the length in the low four bits
of the last byte. A longer word's key is its hash and its length, with those four bits clear, so two
equal keys of long words must still be checked with `same_bytes`. The top four bits are left free
for a table to use.
"""

import numpy as np

from bpe_spark.arrays import U8
from bpe_spark.kernels.intrinsics import fold_multiply, load64, low_bits
from bpe_spark.kernels.jit import inline

SHORT_KEY = 15
KEY_BITS = 60  # of the high half
_LENGTH_SHIFT = 56
_MIX_LOW, _MIX_HIGH = 0x243F6A8885A308D3, 0x73198A2E03707344
_MASKS = np.tril(np.full((17, 16), 0xFF, np.uint8), -1)  # row n keeps n bytes
_MASKS[SHORT_KEY + 1] = 0  # but the last, for long words, keeps none


@inline
def key_hash(low: int, high: int) -> int:
    return fold_multiply(low ^ _MIX_LOW, high ^ _MIX_HIGH)


@inline
def short_key(data: U8, start: int, length: int) -> tuple[int, int]:
    """Return a short word's key, without a branch.

    All long words get the same key, which no short word has: zeros below KEY_BITS.
    """
    length = min(length, SHORT_KEY + 1)
    low = load64(data, start) & load64(_MASKS, 16 * length)
    high = load64(data, start + 8) & load64(_MASKS, 16 * length + 8)
    return low, high | length << _LENGTH_SHIFT


@inline
def word_key(data: U8, start: int, length: int) -> tuple[int, int]:
    """Return the key of a word of any length."""
    if length <= SHORT_KEY:
        return short_key(data, start, length)
    last = start + length - 16
    digest = key_hash(load64(data, last), load64(data, last + 8))
    while start < last:
        digest = key_hash(load64(data, start) ^ digest, load64(data, start + 8))
        start += 16
    return digest, length


@inline
def is_short(high: int) -> bool:
    return high >> _LENGTH_SHIFT != 0


@inline
def key_length(high: int) -> int:
    return high >> _LENGTH_SHIFT if is_short(high) else high


@inline
def same_bytes(data: U8, start: int, other: U8, other_start: int, length: int) -> bool:
    while length > 8:
        if load64(data, start) != load64(other, other_start):
            return False
        start, other_start, length = start + 8, other_start + 8, length - 8
    return (load64(data, start) ^ load64(other, other_start)) & low_bits(8 * length) == 0
