"""The array types that modules share, `Texts` for a batch of byte strings, and small helpers."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

Array = NDArray[Any]
U8 = NDArray[np.uint8]
U32 = NDArray[np.uint32]
U64 = NDArray[np.uint64]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]

# Kernels load up to this many bytes at once, from any position inside a string.
PADDING = 64


def padded(data: bytes | bytearray | memoryview | U8) -> U8:
    """Return a writable copy with PADDING bytes after it, which a kernel may read.

    It is writable because Numba would compile a kernel again for a read-only array.
    """
    source = np.frombuffer(data, np.uint8)
    copy = np.empty(len(source) + PADDING, np.uint8)
    copy[: len(source)] = source
    copy[len(source) :] = 0
    return copy


def release_free_memory() -> None:
    """Give the system back the memory that Arrow's and C's allocators keep for reuse."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def offsets_of(lengths: Array | list[int]) -> I64:
    """Return where items of these lengths start when they lie end to end, and where the last ends.

    >>> offsets_of([2, 0, 3]).tolist()
    [0, 2, 2, 5]
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges_across(offsets: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield each item that holds some of these positions: its index, and their range in it.

    An array's `data` serves as `offsets`, and is searched several times as fast as the array.

    >>> list(ranges_across([0, 2, 2, 5], 1, 9))
    [(0, 1, 2), (2, 0, 3)]
    """
    stop = min(stop, offsets[-1])
    while start < stop:
        index = bisect_right(offsets, start) - 1
        low, high = offsets[index], offsets[index + 1]
        yield index, start - low, min(stop, high) - low
        start = high


@dataclass(frozen=True, eq=False)
class Texts:
    """A batch of byte strings, laid end to end as in Arrow.

    String i is `data[offsets[i] : offsets[i + 1]]`, and `offsets` starts at 0. `data` is writable
    and goes on, with any content, for at least PADDING bytes after the last string.
    """

    data: U8
    offsets: I64

    @classmethod
    def of(cls, strings: Iterable[bytes]) -> Self:
        items = list(strings)
        offsets = offsets_of(list(map(len, items)))
        items.append(bytes(PADDING))
        return cls(np.frombuffer(bytearray().join(items), np.uint8), offsets)

    @classmethod
    def from_arrow(cls, column: "pa.Array | pa.ChunkedArray") -> Self:
        """Copy a string or binary column. A null becomes an empty string."""
        import pyarrow as pa

        if len(column) == 0:
            return cls.of([])
        array = column.cast(pa.large_binary())
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        if array.null_count:
            array = array.fill_null(b"")
        _, offset_buffer, data = array.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
        return cls(padded(memoryview(data or b"")[offsets[0] : offsets[-1]]), offsets - offsets[0])

    def to_arrow(self) -> "pa.LargeBinaryArray":
        """Return an Arrow array over the same memory."""
        import pyarrow as pa

        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data[: self.nbytes])]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def to_list(self) -> list[bytes]:
        data = self.data[: self.nbytes].tobytes()
        return [data[start:end] for start, end in pairwise(self.offsets.tolist())]

    def take(self, indices: Array) -> Self:
        import pyarrow as pa

        return self.from_arrow(self.to_arrow().take(pa.array(indices)))

    def hashes(self, seed: int = 0) -> U64:
        """Return the 64-bit XXH3 hash of each string."""
        data, bounds = self.data.data, pairwise(self.offsets.tolist())
        hashes = (xxhash.xxh3_64_intdigest(data[start:end], seed) for start, end in bounds)
        return np.fromiter(hashes, np.uint64, len(self))

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1])

    def __len__(self) -> int:
        return len(self.offsets) - 1


def mix_bits(bits: U64) -> U64:
    """Scramble numbers one to one, as SplitMix64 does. Zero stays zero."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
