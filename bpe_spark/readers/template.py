"""Fill a template for many records at once, with one copy of each field's bytes.

`<f>{path} {text}` has five parts: markup, a field, markup, a field, and markup that is empty. With
`a.c` and `int`, it gives `<f>a.c int`, whose parts have the edges [0, 3, 6, 7, 10, 10].
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, PADDING, U8, Texts, offsets_of
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import kernel
from bpe_spark.pretokenize.ranges import Ranges
from bpe_spark.template import Template


class Strings(NamedTuple):
    """Some of a column's values, where they lie."""

    data: U8
    starts: I64
    sizes: I64

    @classmethod
    def of(cls, column: pa.LargeBinaryArray) -> Self:
        column = column.fill_null(b"") if column.null_count else column
        _, offset_buffer, data = column.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(column) + 1, 8 * column.offset)
        stored = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
        return cls(stored, offsets[:-1].copy(), np.diff(offsets))

    @classmethod
    def repeated(cls, text: str, count: int) -> Self:
        data = np.frombuffer(text.encode(), np.uint8)
        return cls(data, np.zeros(count, np.int64), np.full(count, len(data)))

    def take(self, rows: I64) -> Self:
        return type(self)(self.data, self.starts[rows], self.sizes[rows])


class Filled(NamedTuple):
    texts: Texts
    edges: I64  # a row for each text

    def ranges(self, parts: Sequence[int]) -> Ranges:
        bounds = self.edges[:, [edge for part in parts for edge in (part, part + 1)]]
        return Ranges(bounds.ravel(), np.arange(len(bounds) + 1) * bounds.shape[1])

    def learned(self, fields: Sequence[int]) -> Ranges:
        """What follows the last field, and the separator past the text's end, goes with it."""
        edges = self.edges.copy()
        edges[:, -2] = edges[:, -1] + 1
        return self._replace(edges=edges).ranges([2 * field + 1 for field in fields])


def fill(template: Template, fields: Sequence[Strings]) -> Filled:
    count = len(fields[0].sizes)
    parts = [Strings.repeated(template.markup[0], count)]
    for field, markup in zip(fields, template.markup[1:], strict=True):
        parts += [field, Strings.repeated(markup, count)]
    edges = np.column_stack([np.zeros(count, np.int64), *(part.sizes for part in parts)]).cumsum(1)
    offsets = offsets_of(edges[:, -1])
    data = np.frombuffer(pa.allocate_buffer(int(offsets[-1]) + PADDING), np.uint8)
    for number, part in enumerate(parts):
        _copy(part, data, offsets[:-1] + edges[:, number])
    return Filled(Texts(data, offsets), edges)


@kernel
def _copy(strings: Strings, out: U8, places: I64) -> None:
    for row in range(len(places)):
        start, place = get(strings.starts, row), get(places, row)
        for step in range(get(strings.sizes, row)):
            put(out, place + step, get(strings.data, start + step))
