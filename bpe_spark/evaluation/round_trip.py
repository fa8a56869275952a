"""Find the texts that decode to something else, and show where.

Two batches hold the same documents, before encoding and after decoding. For each, the kernel gives
the position in both at which they part, with ASCII whitespace passed over, or -1 if they never do.
"""

import numpy as np
import pyarrow.compute as pc

from bpe_spark.arrays import I64, U8, Array, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel

_CONTEXT_BYTES = 40


class RoundTrip:
    def __init__(self, texts: Texts, decoded: Texts) -> None:
        self._sides = texts, decoded
        differs = pc.not_equal(texts.to_arrow(), decoded.to_arrow())
        self.failed: Array = np.from_dlpack(differs.cast("uint8")).astype(bool)
        self._partings = np.full((2, len(texts)), -1, np.int64)
        if self.failed.any():
            _find_partings(
                texts.data, texts.offsets, decoded.data, decoded.offsets, *self._partings
            )
        self.whitespace_only: Array = self.failed & (self._partings[0] < 0)

    def excerpts(self, document: int) -> tuple[str, str, str]:
        """What comes before the first change, and what follows in the text and in its decoding."""
        text, decoded = (
            side.data[side.offsets[document] : side.offsets[document + 1]] for side in self._sides
        )
        here, there = self._partings[:, document].tolist()
        if self.whitespace_only[document]:
            shared = min(len(text), len(decoded))
            here = there = int(np.append(text[:shared] != decoded[:shared], True).argmax())
        while here < len(text) and text[here] & 0xC0 == 0x80:  # back to the character's start
            here, there = here - 1, max(there - 1, 0)
        return (
            _whole_characters(text[max(here - _CONTEXT_BYTES, 0) : here]),
            _whole_characters(text[here : here + _CONTEXT_BYTES]),
            _whole_characters(decoded[there : there + _CONTEXT_BYTES]),
        )


def _whole_characters(data: U8) -> str:
    return data.tobytes().decode(errors="ignore")


@inline
def _skip_whitespace(data: U8, position: int, end: int) -> int:
    while position < end and (get(data, position) == 32 or 9 <= get(data, position) <= 13):
        position += 1
    return position


@kernel
def _find_partings(
    texts: U8, offsets: I64, decoded: U8, decoded_offsets: I64, heres: I64, theres: I64
) -> None:
    for document in range(len(offsets) - 1):
        start, end = get(offsets, document), get(offsets, document + 1)
        other_start, other_end = get(decoded_offsets, document), get(decoded_offsets, document + 1)
        here = _skip_whitespace(texts, start, end)
        there = _skip_whitespace(decoded, other_start, other_end)
        while here < end and there < other_end and get(texts, here) == get(decoded, there):
            here = _skip_whitespace(texts, here + 1, end)
            there = _skip_whitespace(decoded, there + 1, other_end)
        if here < end or there < other_end:
            put(heres, document, here - start)
            put(theres, document, there - other_start)
