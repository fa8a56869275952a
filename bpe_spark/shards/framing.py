"""Puts separators around documents and narrows their IDs, in one pass.

Document i is `ids[offsets[i] : offsets[i + 1]]`. With prefix [1] and suffix [2], the documents
[7, 8] and [9] become the tokens [1, 7, 8, 2, 1, 9, 2] with offsets [0, 4, 7].
"""

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.shards.layout import Layout


def frame(ids: Array, offsets: I64, layout: Layout) -> tuple[Array, I64]:
    prefix, suffix = np.array(layout.prefix, np.uint32), np.array(layout.suffix, np.uint32)
    framed_offsets = offsets - offsets[0] + np.arange(len(offsets)) * (len(prefix) + len(suffix))
    # Arrow's pool hands out memory that was touched before; NumPy would map fresh pages.
    memory = pa.allocate_buffer(int(framed_offsets[-1]) * layout.token_type.itemsize)
    tokens = np.frombuffer(memory, layout.token_type)
    _frame(ids, offsets, prefix, suffix, tokens)
    return tokens, framed_offsets


@inline
def _append(tokens: Array, end: int, source: Array, start: int, stop: int) -> int:
    for step in range(stop - start):
        put(tokens, end + step, get(source, start + step))
    return end + stop - start


@kernel
def _frame(ids: Array, offsets: I64, prefix: Array, suffix: Array, tokens: Array) -> None:
    end = 0
    for document in range(len(offsets) - 1):
        end = _append(tokens, end, prefix, 0, len(prefix))
        end = _append(tokens, end, ids, offsets[document], offsets[document + 1])
        end = _append(tokens, end, suffix, 0, len(suffix))
