"""A set of strings that holds every prefix of its members, as one ascending array.

Node 0 is the empty string, and nodes 1 to A are the alphabet. A character's *symbol* is its node,
and a node's *key* is `parent << 32 | last symbol`. Nodes are numbered by length and then by their
symbols, so the keys ascend, and the strings of each length, a *level*, lie together.

With the alphabet a, b and the string "ab", the nodes are "", "a", "b" and "ab", and the keys are
0, 1, 2 and `1 << 32 | 2`.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I32, I64, Array, offsets_of

ROOT = 0
SYMBOL_BITS = 32
SYMBOL_MASK = (1 << SYMBOL_BITS) - 1


@dataclass(frozen=True, eq=False)
class Trie:
    keys: I64

    @classmethod
    def of_alphabet(cls, size: int) -> Self:
        return cls(np.arange(size + 1, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def parents(self) -> I64:
        return self.keys >> SYMBOL_BITS

    @cached_property
    def symbols(self) -> I64:
        return self.keys & SYMBOL_MASK

    @cached_property
    def levels(self) -> list[slice]:
        """The nodes of one character, of two, and so on."""
        levels = [slice(1, int(np.searchsorted(self.parents, 1)))]
        while (start := levels[-1].stop) < len(self):
            levels.append(slice(start, int(np.searchsorted(self.parents, start))))
        return levels

    @property
    def first_learned(self) -> int:
        """The node after the alphabet."""
        return int(self.levels[0].stop)

    @cached_property
    def lengths(self) -> I32:
        return self.sums(np.ones(self.first_learned, np.int32))

    def sums(self, by_symbol: Array) -> Array:
        """Return for each node the sum of its characters' values."""
        sums = np.zeros(len(self), by_symbol.dtype)
        for level in self.levels:
            sums[level] = sums[self.parents[level]] + by_symbol[self.symbols[level]]
        return sums

    def children(self, parents: I64, symbols: I64) -> I64:
        """Return each parent's child by that symbol, or -1 if it has none or is itself -1."""
        keys = parents << SYMBOL_BITS | symbols
        nodes = np.minimum(np.searchsorted(self.keys, keys), len(self) - 1)
        return np.where(self.keys[nodes] == keys, nodes, -1)

    def nodes_in(self, other: "Trie") -> I64:
        """Return each string's node in another trie, or -1."""
        nodes = np.zeros(len(self), np.int64)
        for level in self.levels:
            nodes[level] = other.children(nodes[self.parents[level]], self.symbols[level])
        return nodes

    def suffixes(self) -> I64:
        """Return the node of each string without its first character, or -1."""
        nodes = np.zeros(len(self), np.int64)
        for level in self.levels[1:]:
            nodes[level] = self.children(nodes[self.parents[level]], self.symbols[level])
        return nodes

    def inherited(self, values: Array) -> I32:
        """Replace each negative value with that of the node's longest prefix that has another."""
        filled = values.astype(np.int32)
        for level in self.levels:
            values_here = filled[level]
            filled[level] = np.where(values_here < 0, filled[self.parents[level]], values_here)
        return filled

    def keeping(self, wanted: Array) -> tuple["Trie", I64]:
        """Keep only the alphabet, the wanted strings and their prefixes.

        Return the new trie, and the old node of each of its nodes.
        """
        kept = wanted.copy()
        kept[: self.first_learned] = True
        for level in reversed(self.levels):
            kept[self.parents[level][kept[level]]] = True
        nodes, numbers = np.flatnonzero(kept), np.cumsum(kept) - 1
        return Trie(numbers[self.parents[nodes]] << SYMBOL_BITS | self.symbols[nodes]), nodes

    def spell(self, nodes: I64) -> tuple[I32, I64]:
        """Spell these strings as a lattice's words. Return the symbols, and each word's end."""
        ends = offsets_of(self.lengths[nodes] + 1)[1:]
        symbols, cells = np.zeros(1 + ends.max(initial=0), np.int32), ends
        while len(nodes):
            cells = cells - 1
            symbols[cells] = self.symbols[nodes]
            nodes = self.parents[nodes]
            nodes, cells = nodes[nodes != ROOT], cells[nodes != ROOT]
        return symbols, ends

    def texts(self, alphabet: Sequence[bytes]) -> list[bytes]:
        texts = [b""]
        for parent, symbol in zip(self.parents[1:].data, self.symbols[1:].data, strict=True):
            texts.append(texts[parent] + alphabet[symbol - 1])
        return texts


_SIZES = struct.Struct("<QQ")  # the nodes, and the bytes before compression


def pack(trie: Trie, values: Array | None = None) -> bytes:
    """Compress a trie and an array of values by node, for a request or a checkpoint."""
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
