"""A trie with an array beside it, compressed for requests and checkpoints."""

import struct
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import Array
from bpe_spark.training.unigram.trie import SYMBOL_BITS, Trie

_SIZES = struct.Struct("<QQ")  # the nodes, and the bytes before compression


def pack(trie: Trie, values: Array | None = None) -> bytes:
    links = np.concatenate([np.diff(trie.parents, prepend=0), trie.symbols]).astype(np.int32)
    data = links.tobytes() + (b"" if values is None else values.tobytes())
    compressed: bytes = pa.compress(data, "zstd", asbytes=True)
    return _SIZES.pack(len(trie), len(data)) + compressed


def unpack(packed: bytes, dtype: Any = np.uint8) -> tuple[Trie, Array]:
    nodes, size = _SIZES.unpack_from(packed)
    data = pa.decompress(packed[_SIZES.size :], size, "zstd")
    steps, symbols = np.frombuffer(data, np.int32, 2 * nodes).reshape(2, nodes)
    trie = Trie(np.cumsum(steps, dtype=np.int64) << SYMBOL_BITS | symbols)
    return trie, np.frombuffer(data, dtype, offset=8 * nodes).copy()
