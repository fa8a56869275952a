"""Put separators around documents and narrow their IDs, in one Numba kernel.

Document i is `ids[offsets[i] : offsets[i + 1]]`. With prefix [1] and suffix [2], the documents [7,
8] and [9] become the tokens [1, 7, 8, 2, 1, 9, 2] with offsets [0, 4, 7].
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.shards.layout import Layout


def frame(
    ids: Array, offsets: I64, layout: Layout, once: Collection[int] = ()
) -> tuple[Array, I64]:
    """Return the tokens with separators, and their offsets.

    A separator whose ID is in `once` is not doubled where a document starts or ends with it.
    """
    starts, stops = offsets[:-1] + starts_with_bos(ids, offsets, layout, once), offsets[1:].copy()
    if layout.eos_id in once and len(ids):
        stops -= (starts < stops) & (ids[stops - 1] == layout.eos_id)
    prefix, suffix = np.array(layout.prefix, np.uint32), np.array(layout.suffix, np.uint32)
    framed_offsets = offsets_of(stops - starts + len(prefix) + len(suffix))
    # Arrow's pool hands out memory that was touched before; NumPy would map fresh pages.
    memory = pa.allocate_buffer(int(framed_offsets[-1]) * layout.token_type.itemsize)
    tokens = np.frombuffer(memory, layout.token_type)
    _frame(ids, starts, stops, prefix, suffix, tokens)
    return tokens, framed_offsets


def starts_with_bos(ids: Array, offsets: I64, layout: Layout, once: Collection[int]) -> Array:
    if layout.bos_id not in once or not len(ids):
        return np.zeros(len(offsets) - 1, bool)
    is_bos: Array = ids.take(offsets[:-1], mode="clip") == layout.bos_id
    return is_bos & (np.diff(offsets) > 0)


@inline
def _append(tokens: Array, end: int, source: Array, start: int, stop: int) -> int:
    for step in range(stop - start):
        put(tokens, end + step, get(source, start + step))
    return end + stop - start


@kernel
def _frame(
    ids: Array, starts: I64, stops: I64, prefix: Array, suffix: Array, tokens: Array
) -> None:
    end = 0
    for document in range(len(starts)):
        end = _append(tokens, end, prefix, 0, len(prefix))
        end = _append(tokens, end, ids, starts[document], stops[document])
        end = _append(tokens, end, suffix, 0, len(suffix))
