"""Encode one short string with the kernels of a batch, on buffers that are kept.

A line takes about a microsecond to encode, and making a batch's arrays would take fifty. So here
each kernel is bound to its buffers once, and a call only writes down the string's address. What is
rare goes the way of a batch: an added token, text that a normalizer changes, or a very long word.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from bpe_spark.arrays import I64, PADDING, Texts
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.scanners import blockwise
from bpe_spark.tokenizer.encoder.cached_pieces import Chunk
from bpe_spark.tokenizer.encoder.piece_encoder import PieceEncoder
from bpe_spark.tokenizer.encoder.preparation import Preparation
from bpe_spark.tokenizer.encoder.word_cache import MISS
from bpe_spark.tokenizer.strings import bound_packer

LONGEST_TEXT = 1 << 15  # characters
_ROOM = 4 * (LONGEST_TEXT + PADDING)  # in bytes, and so in pieces
_PIECES_PER_BINDING = 1 << 18


class ShortTextEncoder:
    """Encodes strings with one model, for one thread at a time."""

    def __init__(self, preparation: Preparation, encoder: PieceEncoder) -> None:
        texts = Texts(np.zeros(_ROOM, np.uint8), np.zeros(2, np.int64))
        address, pieces, tokens = np.zeros((3, 1), np.int64)
        bounds, ids = np.zeros(_ROOM, np.int64), np.empty(2 * _ROOM, np.uint32)
        self._rewritten = preparation.rewritten if preparation.may_rewrite else None
        self._pack = bound_packer(address, texts)
        # A rewritten text has gained a space, which could hide one token behind another.
        self._searches = [
            [
                search
                for finder in preparation.finders
                if (search := finder.bound_search(texts, allow_special or preparation.may_rewrite))
            ]
            for allow_special in (False, True)
        ]
        self._scan = _bound_scan(preparation.rules, texts, bounds)
        self._bind_fill = partial(
            encoder.bound_fill, Chunk(texts.data, bounds, pieces, ids, tokens)
        )
        self._fill, self._pieces_left = self._bind_fill(), _PIECES_PER_BINDING
        # A memoryview reads and writes one number several times as fast as an array does.
        self._address, self._pieces, self._tokens = address.data, pieces.data, tokens.data
        self._ids = ids.data

    def encode(self, text: str | None, allow_special: bool) -> list[int] | None:
        """Return the IDs, or None if the text must go the way of a batch."""
        if type(text) is not str or not 0 < len(text) <= LONGEST_TEXT or not self._fill:
            return None
        if self._rewritten and (text := self._rewritten(text)) is None:
            return None
        self._address[0] = id(text)
        if not self._pack():
            return None
        for has_added_token in self._searches[1 if allow_special else 0]:
            if has_added_token():
                return None
        self._pieces[0] = pieces = self._scan()[0]
        if self._fill() == MISS:
            return None
        self._pieces_left -= pieces
        if self._pieces_left < 0:
            self._fill, self._pieces_left = self._bind_fill(), _PIECES_PER_BINDING
        return self._ids[: self._tokens[0]].tolist()


def _bound_scan(rules: PreTokenizer, texts: Texts, bounds: I64) -> Callable[[], tuple[int, int]]:
    """Return a call that cuts the text into `bounds`, and gives the number of pieces first."""
    if rules.pattern in blockwise.PATTERNS and not rules.digits:
        return blockwise.bound_scan(rules.pattern, texts, bounds)

    def scan() -> tuple[int, int]:
        count = 0
        for chunk in rules.chunks(texts):
            bounds[count : count + len(chunk)] = chunk
            count += len(chunk) - 1
        return count, len(texts)

    return scan
