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
    """Strings that lie anywhere in a buffer, so that choosing among them copies no text."""

    data: U8
    starts: I64
    sizes: I64

    @classmethod
    def of(cls, column: pa.LargeBinaryArray) -> Self:
        """Return a view of a column, in which a null is an empty string."""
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
    """The texts that a template gave, and where each of their parts begins and ends."""

    texts: Texts
    edges: I64  # a row for each text

    def ranges(self, parts: Sequence[int]) -> Ranges:
        """Return the ranges that these parts take up in each text."""
        bounds = self.edges[:, [edge for part in parts for edge in (part, part + 1)]]
        return Ranges(bounds.ravel(), np.arange(len(bounds) + 1) * bounds.shape[1])

    def learned(self, fields: Sequence[int]) -> Ranges:
        """Return the ranges of these fields, for a loss mask.

        The template's last field takes in the markup after it, and the separator after the text.
        """
        edges = self.edges.copy()
        edges[:, -2] = edges[:, -1] + 1
        return self._replace(edges=edges).ranges([2 * field + 1 for field in fields])


def fill(template: Template, fields: Sequence[Strings]) -> Filled:
    """Fill the template for each record. `fields` has the values of each of its fields."""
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
    """Copy each string to its place in `out`."""
    for row in range(len(places)):
        start, place = get(strings.starts, row), get(places, row)
        for step in range(get(strings.sizes, row)):
            put(out, place + step, get(strings.data, start + step))
