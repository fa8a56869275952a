"""Count a batch's tokens by ID, and each document's by trait.

Document i is `ids[offsets[i] : offsets[i + 1]]`. `traits` has a byte for each ID, whose three low
bits say whether the token is unknown, a single byte, and partial UTF-8.
"""

import numpy as np

from bpe_spark.arrays import I64, U8, U32
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import kernel


def count_tokens(ids: U32, offsets: I64, traits: U8, uses: I64) -> I64:
    """Add to `uses`, and return a row of counts for each trait."""
    counts = np.empty((3, len(offsets) - 1), np.int64)
    _count(ids, offsets, traits, uses, counts[0], counts[1], counts[2])
    return counts


@kernel
def _count(
    ids: U32, offsets: I64, traits: U8, uses: I64, unknown: I64, single: I64, partial: I64
) -> None:
    for document in range(len(offsets) - 1):
        first = second = third = 0
        for position in range(get(offsets, document), get(offsets, document + 1)):
            token = get(ids, position)
            put(uses, token, get(uses, token) + 1)
            bits = get(traits, token)
            first, second, third = first + (bits & 1), second + (bits >> 1 & 1), third + (bits >> 2)
        put(unknown, document, first)
        put(single, document, second)
        put(partial, document, third)
