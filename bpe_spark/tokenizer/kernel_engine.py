"""The engine that encodes with our kernels. It imports Numba only when it first encodes."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bpe_spark.arrays import I64, PADDING, Array, Texts
from bpe_spark.pretokenize.normalizers import without_prefix_space
from bpe_spark.tokenizer.engine import Encoded, Piece
from bpe_spark.tokenizer.io.hugging_face import writing
from bpe_spark.tokenizer.io.native import write_model
from bpe_spark.tokenizer.models.byte_bpe import unspell
from bpe_spark.tokenizer.models.kinds import NEVER
from bpe_spark.tokenizer.models.subword import ENDS_WORD, STARTS_WORD, Model
from bpe_spark.tokenizer.options import Mode

if TYPE_CHECKING:
    from bpe_spark.tokenizer.encoder.added_tokens import Cut
    from bpe_spark.tokenizer.encoder.pipeline import Pipeline

# Fewer IDs than this decode faster in Python than pyarrow can be imported or called.
_FEW_IDS = 1 << 12
_MANY_IDS = 1 << 18


class KernelEngine:
    """Encodes a `Model` through the compiled pipeline, and decodes by table look-up."""

    name = "kernel"

    def __init__(self, model: Model) -> None:
        self.model = model
        self.kind, self.eos = model.kind, model.eos
        self.unknown_id = model.unknown_id
        self.special_tokens = model.special_tokens
        self.tokens = model.decoded_tokens
        self.added_tokens = {token.content: token.id for token in model.added_tokens}

    def thread_copy(self) -> "KernelEngine":
        """Return an engine for another thread. It shares the tables that are only read."""
        thread_copy = copy.copy(self)
        thread_copy._pipeline = self._pipeline.thread_copy()
        return thread_copy

    def token_id(self, token: str) -> int | None:
        if token in self.added_tokens:
            return self.added_tokens[token]
        text = token.encode(errors="surrogatepass")
        if not self.model.traits.of_bytes:
            return self._ids_by_name.get(token, self._ids_by_text.get(text))
        as_text = self.model.ids.get(text)
        return self.model.ids.get(unspell(token) or b"") if as_text is None else as_text

    def token_name(self, id_: int) -> str:
        return self.model.names[id_]

    def serialize(self) -> bytes:
        return write_model(self.model)

    def tokenizer_json(self) -> bytes | None:
        return None if writing.unsupported_reason(self.model) else writing.write(self.model)

    def encode(
        self, texts: Texts, allow_special: bool, mode: Mode, cut: "Cut | None" = None
    ) -> Encoded:
        return self._pipeline.encode(texts, allow_special, mode, cut)

    def pieces(self, text: Texts, allow_special: bool, mode: Mode) -> list[Piece]:
        return self._pipeline.pieces(text, allow_special, mode)

    def decode(self, ids: Array, offsets: I64) -> Texts:
        texts = self._decode_in_chunks(ids, offsets)
        is_spaced = self.model.prefix != NEVER and not self.model.traits.of_bytes
        return without_prefix_space(texts) if is_spaced else texts

    def _decode_in_chunks(self, ids: Array, offsets: I64) -> Texts:
        """Decode a chunk at a time, since each ID takes some 30 bytes while it is decoded."""
        if len(ids) <= _MANY_IDS:
            return self._decode(ids, offsets)
        data, ends = bytearray(), np.zeros(len(offsets), np.int64)
        for start in range(0, len(ids), _MANY_IDS):
            stop = min(start + _MANY_IDS, len(ids))
            first, last = offsets.searchsorted([start, stop], "right")
            # The ID before says whether a space comes first, unless a text starts here.
            before = int(start > offsets[first - 1])
            bounds = (
                np.concatenate([[start - before], offsets[first:last], [stop]]) - start + before
            )
            part = self._decode(ids[start - before : stop], bounds)
            skipped = len(self.tokens[ids[start - 1]]) if before else 0
            ends[first:last] = part.offsets[1:-1] - skipped + len(data)
            data += part.data[skipped : part.nbytes].data
        data += bytes(PADDING)
        return Texts(np.frombuffer(data, np.uint8), ends)

    def _decode(self, ids: Array, offsets: I64) -> Texts:
        """Join the tokens' bytes, with a space between words if the tokens hold no spaces."""
        if self.model.word_edges is not None:
            edges = self.model.word_edges[ids]
            spaced = np.zeros(len(ids) + 1, bool)
            spaced[1:-1] = edges[:-1] & ENDS_WORD | edges[1:] & STARTS_WORD
            spaced[offsets] = False
            ids = ids.astype(np.int64) + len(self.tokens) * spaced[:-1]
        if len(ids) < _FEW_IDS:
            tokens = Texts.of(map(self._spellings.__getitem__, ids.tolist()))
        else:
            tokens = self._spelling_texts.take(ids)
        return Texts(tokens.data, tokens.offsets[offsets])

    @cached_property
    def _spellings(self) -> list[bytes]:
        """Each token's bytes. If the model keeps no spaces, all follow again after a space."""
        if self.model.traits.keeps_spaces:
            return self.tokens
        return [*self.tokens, *(b" " + token for token in self.tokens)]

    @cached_property
    def _spelling_texts(self) -> Texts:
        return Texts.of(self._spellings)

    @cached_property
    def _ids_by_name(self) -> dict[str, int]:
        return {name: id_ for id_, name in reversed(list(enumerate(self.model.names))) if name}

    @cached_property
    def _ids_by_text(self) -> dict[bytes, int]:
        return {text: id_ for id_, text in reversed(list(enumerate(self.tokens))) if text}

    @cached_property
    def _pipeline(self) -> "Pipeline":
        from bpe_spark.tokenizer.encoder.pipeline import Pipeline

        return Pipeline(self.model)
