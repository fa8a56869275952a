"""Decode IDs as a model generates them."""

import codecs
from collections.abc import Callable

_REPLACEMENT = "\ufffd".encode()


class DecodeStream:
    """Gives the text that each ID adds, and holds back a character until all its bytes have come.

    Make one with `Tokenizer.decode_stream`. All that it gives, joined, is `decode` of all the IDs.
    """

    def __init__(self, decode_bytes: Callable[[list[int]], bytes], is_exact: bool) -> None:
        self._decode_bytes, self._is_exact = decode_bytes, is_exact
        self._context: list[int] = []  # the last IDs that were given out, which decide on a space
        self._held: list[int] = []
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def step(self, id: int) -> str:
        """Take the next ID, and return the new text, which may be empty."""
        data = self._decode_bytes([*self._context, *self._held, id])
        self._held.append(id)
        # A library gives no bytes of a partial character, only U+FFFD.
        is_partial = not self._is_exact and data.endswith(_REPLACEMENT)
        return "" if is_partial else self._utf8.decode(self._release(data))

    def finish(self) -> str:
        """Return what is still held back, with U+FFFD for a partial character."""
        data = self._decode_bytes(self._context + self._held)
        return self._utf8.decode(self._release(data), final=True)

    def _release(self, data: bytes) -> bytes:
        new = data[len(self._decode_bytes(self._context)) :]
        has_text = self._decode_bytes(self._held)
        self._context, self._held = self._held if has_text else self._context + self._held, []
        return new
