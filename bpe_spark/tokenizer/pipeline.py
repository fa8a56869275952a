"""The steps from texts to IDs, in the order that `tokenizers` takes them.

Added tokens are cut out, the rest is normalized, and the added tokens that match normalized text
are cut out too. Then digits are set apart, each part gets its leading space, and the pieces are
encoded. A model that we trained needs only the last step, unless special tokens are allowed.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bpe_spark.arrays import Array, Texts
from bpe_spark.text.digits import split_digits
from bpe_spark.text.normalizers import add_prefix_space, nfc
from bpe_spark.tokenizer.added_tokens import AddedTokenFinder
from bpe_spark.tokenizer.engine import Encoded, Piece
from bpe_spark.tokenizer.model import BpeModel
from bpe_spark.tokenizer.piece_encoder import PieceEncoder


class Pipeline:
    def __init__(self, model: BpeModel) -> None:
        self._model = model
        self._encoder = PieceEncoder(model)
        self._raw = AddedTokenFinder([t for t in model.added_tokens if not t.normalized])
        self._normalized = AddedTokenFinder(
            [
                replace(token, content=nfc(token.content))
                if model.pre_tokenizer.normalize
                else token
                for token in model.added_tokens
                if token.normalized
            ]
        )

    def encode(self, texts: Texts, allow_special: bool) -> Encoded:
        return self._run(texts, allow_special, self._encoder.encode)

    def pieces(self, text: Texts, allow_special: bool) -> list[Piece]:
        """Run the same steps, with each piece standing as one ID past the vocabulary."""
        tokens = self._model.decoded_tokens
        pieces: list[Piece] = []

        def number_pieces(parts: Texts) -> Encoded:
            starts = []
            for start, end, ids in self._encoder.pieces(parts):
                starts.append(start)
                pieces.append((parts.data[start:end].tobytes(), ids))
            numbers = np.arange(len(tokens), len(tokens) + len(starts), dtype=np.uint32)
            return Encoded(numbers, np.searchsorted(starts, parts.offsets))

        return [
            (tokens[id_], [id_]) if id_ < len(tokens) else pieces[id_ - len(tokens)]
            for id_ in self._run(text, allow_special, number_pieces).ids.tolist()
        ]

    def _run(
        self, texts: Texts, allow_special: bool, encode: Callable[[Texts], Encoded]
    ) -> Encoded:
        model, parts = self._model, _Parts(texts)
        parts.cut(self._raw, allow_special)
        parts.change(model.pre_tokenizer.normalized)
        parts.cut(self._normalized, allow_special)
        if model.pre_tokenizer.digits:
            parts.split_digits(model.pre_tokenizer.digits)
        if model.add_prefix_space:
            parts.change(add_prefix_space)
        return parts.rejoin(encode(parts.texts))


class _Parts:
    """Documents as they are cut finer, and the way back."""

    def __init__(self, texts: Texts) -> None:
        self.texts = texts
        self._first_parts = np.arange(len(texts) + 1)  # by document
        self._changed = np.zeros(len(texts), bool)  # by document
        self._stripped_bytes = 0
        self._joins: list[Callable[[Encoded], Encoded]] = []

    def cut(self, finder: AddedTokenFinder, allow_special: bool) -> None:
        if cut := finder.cut(self.texts, allow_special):
            self.texts, self._first_parts = cut.parts, cut.first_parts[self._first_parts]
            self._stripped_bytes += cut.stripped_bytes
            self._joins.append(cut.rejoin)

    def split_digits(self, digits: str) -> None:
        self.texts, first_parts = split_digits(self.texts, digits)
        self._first_parts = first_parts[self._first_parts]
        self._joins.append(lambda parts: replace(parts, offsets=parts.offsets[first_parts]))

    def change(self, step: Callable[[Texts], tuple[Texts, Array]]) -> None:
        self.texts, changed_parts = step(self.texts)
        self._changed[self._first_parts.searchsorted(changed_parts, "right") - 1] = True

    def rejoin(self, encoded: Encoded) -> Encoded:
        for join in reversed(self._joins):
            encoded = join(encoded)
        changed = int(np.count_nonzero(self._changed))
        if not (changed or self._stripped_bytes):
            return encoded
        losses = Counter(dropped_bytes=self._stripped_bytes, normalized_documents=changed)
        return replace(encoded, losses=dict(losses + Counter(encoded.losses)))
