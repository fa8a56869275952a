"""A document's text with its learned parts marked, for a person to check."""

from itertools import pairwise

from bpe_spark.arrays import I64, Array
from bpe_spark.tokenizer.tokenizer import Tokenizer

_MARKS = ("⟦".encode(), "⟧".encode())


def marked_text(tokenizer: Tokenizer, ids: Array, bounds: I64) -> bytes:
    """Loss starts and stops in turn at the `bounds`, which count tokens."""
    parts = []
    for number, (start, stop) in enumerate(pairwise([0, *bounds.tolist(), len(ids)])):
        before = max(start - 1, 0)  # without it, a part would lose its leading space
        skipped = len(tokenizer.decode_bytes(ids[before:start]))
        text = tokenizer.decode_bytes(ids[before:stop])[skipped:]
        parts.append(text.join(_MARKS) if number % 2 and text else text)
    return b"".join(parts)
