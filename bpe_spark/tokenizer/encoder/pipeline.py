"""Turn a batch of texts into IDs: prepare them, encode their pieces, and count what was lost."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bpe_spark.arrays import I64, U8, U32, Texts
from bpe_spark.kernels.intrinsics import get
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.characters import WHITESPACE, class_table, skip_run
from bpe_spark.tokenizer.encoder.added_tokens import Cut
from bpe_spark.tokenizer.encoder.merging import Draws
from bpe_spark.tokenizer.encoder.piece_encoder import PieceEncoder
from bpe_spark.tokenizer.encoder.preparation import Preparation
from bpe_spark.tokenizer.encoder.short_text import ShortTextEncoder
from bpe_spark.tokenizer.engine import Encoded, Piece
from bpe_spark.tokenizer.models.subword import ENDS_WORD, STARTS_WORD, Model
from bpe_spark.tokenizer.options import DEFAULT, Mode

_IRREGULAR, _SPACE = -1, ord(" ")


class Pipeline:
    """Encodes batches of texts with one model, for one thread at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._encoders: dict[str, PieceEncoder] = {}  # by segmentation, each with its own cache
        self._preparation = Preparation.of(model)

    def thread_copy(self) -> "Pipeline":
        """Return a pipeline for another thread."""
        thread_copy = copy.copy(self)
        thread_copy._encoders = {DEFAULT: self._encoder(DEFAULT).thread_copy()}
        return thread_copy

    def _encoder(self, segmentation: str) -> PieceEncoder:
        if segmentation not in self._encoders:
            self._encoders[segmentation] = PieceEncoder(self._model, segmentation)
        return self._encoders[segmentation]

    def short_text_encoder(self) -> ShortTextEncoder:
        """Return an encoder of single strings, which shares this pipeline's word cache."""
        return ShortTextEncoder(self._preparation, self._encoder(DEFAULT))

    def encode(self, texts: Texts, allow_special: bool, mode: Mode, cut: Cut | None) -> Encoded:
        """Encode the texts. `cut`, if given, has already cut out the markup's special tokens."""
        encoded = self._run(texts, allow_special, mode, PieceEncoder.encode, cut)
        if (edges := self._model.word_edges) is None:
            return encoded
        respaced = Counter(respaced_documents=count_respaced(edges, texts, encoded))
        return replace(encoded, losses=dict(Counter(encoded.losses) + respaced))

    def pieces(self, text: Texts, allow_special: bool, mode: Mode) -> list[Piece]:
        """Return one text's pieces and added tokens, in order, each with its IDs.

        It runs the steps of `encode`, with each piece standing in as one ID past the vocabulary.
        """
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


def count_respaced(edges: U8, texts: Texts, encoded: Encoded) -> int:
    """Count the texts whose whitespace will not come back from a model that keeps none.

    Decoding puts one space at every break between words, and each run of whitespace is a break. So
    a text comes back if its whitespace is single inner spaces, as many as its IDs have breaks.
    """
    return _count_respaced(
        class_table(), edges, texts.data, texts.offsets, encoded.ids, encoded.offsets
    )


@inline
def _single_spaces(classes: U8, data: U8, start: int, end: int) -> int:
    """Count a text's spaces. Return _IRREGULAR unless all whitespace is single inner spaces."""
    spaces = 0
    while start < end:
        after = skip_run(classes, data, start, end, ~WHITESPACE)
        if after == end:
            break
        if after == start or after == end - 1 or get(data, after) != _SPACE:
            return _IRREGULAR
        start, spaces = after + 1, spaces + 1
    return spaces


@inline
def _breaks(edges: U8, ids: U32, start: int, end: int) -> int:
    """Count the places between these IDs where decoding puts a space."""
    breaks = 0
    for place in range(start + 1, end):
        before, after = get(edges, get(ids, place - 1)), get(edges, get(ids, place))
        breaks += (before & ENDS_WORD | after & STARTS_WORD) != 0
    return breaks


@kernel
def _count_respaced(
    classes: U8, edges: U8, data: U8, offsets: I64, ids: U32, id_offsets: I64
) -> int:
    count = 0
    for text in range(len(offsets) - 1):
        spaces = _single_spaces(classes, data, get(offsets, text), get(offsets, text + 1))
        first, end = get(id_offsets, text), get(id_offsets, text + 1)
        count += spaces == _IRREGULAR or spaces != _breaks(edges, ids, first, end)
    return count
