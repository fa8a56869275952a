"""From texts to IDs: they are prepared, and their pieces are encoded."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bpe_spark.arrays import Texts
from bpe_spark.tokenizer.encoder.added_tokens import Cut
from bpe_spark.tokenizer.encoder.dropout import Draws
from bpe_spark.tokenizer.encoder.piece_encoder import PieceEncoder
from bpe_spark.tokenizer.encoder.preparation import Preparation
from bpe_spark.tokenizer.encoder.spacing import count_respaced
from bpe_spark.tokenizer.engine import Encoded, Piece
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.options import DEFAULT, Mode


class Pipeline:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._encoders: dict[str, PieceEncoder] = {}  # by segmentation, each with its own cache
        self._preparation = Preparation.of(model)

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
        encoded = self._run(texts, allow_special, mode, PieceEncoder.encode, cut)
        if (edges := self._model.word_edges) is None:
            return encoded
        respaced = Counter(respaced_documents=count_respaced(edges, texts, encoded))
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
        parts = self._preparation.parts(texts, allow_special, first_cut)
        draws = Draws.of(mode, texts, parts.document_starts) if mode.dropout else None
        return parts.rejoin(encode(self._encoder(mode.segmentation), parts.texts, draws))
