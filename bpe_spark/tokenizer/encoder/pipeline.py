"""The steps from texts to IDs, in the order that `tokenizers` takes them.

Added tokens are cut out, the rest is normalized, and the added tokens that match normalized text
are cut out too. Then digits are set apart, each part gets its leading space, and the pieces are
encoded. A model that we trained needs only the last step, unless special tokens are allowed.
"""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bpe_spark.arrays import I64, Array, Texts
from bpe_spark.text.digits import split_digits
from bpe_spark.text.normalizers import spaces_for_signs, start_with_space, with_prefix_space
from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder, Cut
from bpe_spark.tokenizer.encoder.dropout import Draws
from bpe_spark.tokenizer.encoder.piece_encoder import PieceEncoder
from bpe_spark.tokenizer.encoder.spacing import count_respaced
from bpe_spark.tokenizer.engine import Encoded, Piece
from bpe_spark.tokenizer.models.kinds import ALWAYS, IF_FIRST, IF_MISSING
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.options import DEFAULT, Mode


class Pipeline:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._encoders: dict[str, PieceEncoder] = {}  # by segmentation, each with its own cache
        added = [
            replace(token, content=model.as_normalized(token.content))
            if token.normalized
            else token
            for token in model.added_tokens
        ]
        self._raw = AddedTokenFinder([token for token in added if not token.normalized])
        self._normalized = AddedTokenFinder([token for token in added if token.normalized])
        # An added `ü` may share its ID with the byte that is spelt so.
        self._misread = [t.id for t in added if model.decoded_tokens[t.id] != t.content.encode()]

    def twin(self) -> "Pipeline":
        twin = copy.copy(self)
        twin._encoders = {DEFAULT: self._encoder(DEFAULT).twin()}
        return twin

    def _encoder(self, segmentation: str) -> PieceEncoder:
        if segmentation not in self._encoders:
            self._encoders[segmentation] = PieceEncoder(self._model, segmentation)
        return self._encoders[segmentation]

    def encode(self, texts: Texts, allow_special: bool, mode: Mode, cut: Cut | None) -> Encoded:
        """`cut` is one that was made before any other."""
        model, encoded = (
            self._model,
            self._run(texts, allow_special, mode, PieceEncoder.encode, cut),
        )
        if model.word_edges is None:
            return encoded
        respaced = Counter(respaced_documents=count_respaced(model.word_edges, texts, encoded))
        return replace(encoded, losses=dict(Counter(encoded.losses) + respaced))

    def pieces(self, text: Texts, allow_special: bool, mode: Mode) -> list[Piece]:
        """Run the same steps, with each piece standing as one ID past the vocabulary."""
        tokens = self._model.decoded_tokens
        pieces: list[Piece] = []

        def number_pieces(encoder: PieceEncoder, parts: Texts, draws: Draws | None) -> Encoded:
            starts = []
            for start, end, ids in encoder.pieces(parts, draws):
                starts.append(start)
                pieces.append((parts.data[start:end].tobytes(), ids))
            numbers = np.arange(len(tokens), len(tokens) + len(starts), dtype=np.uint32)
            return Encoded(numbers, np.searchsorted(starts, parts.offsets))

        return [
            (tokens[id_], [id_]) if id_ < len(tokens) else pieces[id_ - len(tokens)]
            for id_ in self._run(text, allow_special, mode, number_pieces).ids.tolist()
        ]

    def _run(
        self,
        texts: Texts,
        allow_special: bool,
        mode: Mode,
        encode: Callable[[PieceEncoder, Texts, Draws | None], Encoded],
        first_cut: Cut | None = None,
    ) -> Encoded:
        model, parts = self._model, _Parts(texts, self._misread)
        parts.cut(first_cut)
        parts.cut(self._raw.cut(parts.texts, allow_special))
        parts.change(model.pre_tokenizer.normalized)
        if model.reads_space_sign:
            parts.change(spaces_for_signs)
        if model.prefix == ALWAYS:
            parts.put_spaces_first(model)
        parts.cut(self._normalized.cut(parts.texts, allow_special))
        if model.pre_tokenizer.digits:
            parts.split_digits(model.pre_tokenizer.digits)
        if model.prefix in (IF_MISSING, IF_FIRST):
            parts.put_spaces_first(model)

        draws = Draws.of(mode, texts, parts.document_starts) if mode.dropout else None
        return parts.rejoin(encode(self._encoder(mode.segmentation), parts.texts, draws))


class _Parts:
    """Documents as they are cut finer, and the way back."""

    def __init__(self, texts: Texts, misread: list[int]) -> None:
        self.texts, self._misread = texts, misread
        self._first_parts = np.arange(len(texts) + 1)  # by document
        self._changed = np.zeros(len(texts), bool)  # by document
        self._stripped_bytes = self._misread_tokens = 0
        self._joins: list[Callable[[Encoded], Encoded]] = []

    @property
    def document_starts(self) -> I64:
        return self.texts.offsets[self._first_parts[:-1]]

    def cut(self, cut: Cut | None) -> None:
        if cut:
            self.texts, self._first_parts = cut.parts, cut.first_parts[self._first_parts]
            self._stripped_bytes += cut.stripped_bytes
            self._misread_tokens += int(np.isin(cut.found, self._misread).sum())
            self._joins.append(cut.rejoin)

    def split_digits(self, digits: str) -> None:
        self.texts, first_parts = split_digits(self.texts, digits)
        self._first_parts = first_parts[self._first_parts]
        self._joins.append(lambda parts: replace(parts, offsets=parts.offsets[first_parts]))

    def change(self, step: Callable[[Texts], tuple[Texts, Array]]) -> None:
        self.texts, changed_parts = step(self.texts)
        self._note_changes(changed_parts)

    def put_spaces_first(self, model: Model) -> None:
        """Decoding by a model of characters takes one from a document's start, ours or not."""
        is_first = np.zeros(len(self.texts) + 1, bool)
        is_first[self._first_parts] = True
        chosen = np.diff(self.texts.offsets) > 0
        is_first = is_first[:-1] & chosen
        if model.prefix != ALWAYS:
            chosen &= ~start_with_space(self.texts) & (is_first | (model.prefix != IF_FIRST))
        self.texts = with_prefix_space(self.texts, chosen)
        self._note_changes(np.flatnonzero(chosen if model.traits.of_bytes else chosen ^ is_first))

    def _note_changes(self, changed_parts: Array) -> None:
        self._changed[self._first_parts.searchsorted(changed_parts, "right") - 1] = True

    def rejoin(self, encoded: Encoded) -> Encoded:
        for join in reversed(self._joins):
            encoded = join(encoded)
        changed = int(np.count_nonzero(self._changed))
        if not (changed or self._stripped_bytes or self._misread_tokens):
            return encoded
        losses = Counter(dropped_bytes=self._stripped_bytes, normalized_documents=changed)
        losses["tokens_that_decode_otherwise"] = self._misread_tokens
        return replace(encoded, losses=dict(losses + Counter(encoded.losses)))
