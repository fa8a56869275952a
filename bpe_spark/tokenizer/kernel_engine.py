"""The engine that encodes with our kernels. It imports Numba only when it first encodes."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING

from bpe_spark.arrays import I64, Array, Texts
from bpe_spark.tokenizer.decoder import Decoder
from bpe_spark.tokenizer.engine import Encoded, Piece, Spans
from bpe_spark.tokenizer.io.hugging_face import writing
from bpe_spark.tokenizer.io.native import write_model
from bpe_spark.tokenizer.models.byte_bpe import unspell
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.offsets import spans_of
from bpe_spark.tokenizer.options import Mode

if TYPE_CHECKING:
    from bpe_spark.tokenizer.encoder.added_tokens import Cut
    from bpe_spark.tokenizer.encoder.pipeline import Pipeline
    from bpe_spark.tokenizer.encoder.short_text import ShortTextEncoder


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

    def offsets(self, text: str, allow_special: bool, mode: Mode) -> tuple[list[int], Spans]:
        pieces = self.pieces(Texts.of([text.encode()]), allow_special, mode)
        return [id_ for _, ids in pieces for id_ in ids], spans_of(self.model, text, pieces)

    def decode(self, ids: Array, offsets: I64) -> Texts | None:
        return self.decoder.decode_texts(ids, offsets)

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.model)

    @cached_property
    def short_texts(self) -> "ShortTextEncoder":
        return self._pipeline.short_text_encoder()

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
