"""Byte-level BPE on our own kernel. Numba is imported by the first text to encode."""

from functools import cached_property
from typing import TYPE_CHECKING

from bpe_spark.arrays import I64, Array, Texts
from bpe_spark.tokenizer.alphabet import unspell
from bpe_spark.tokenizer.engine import Encoded, Piece
from bpe_spark.tokenizer.exports import tokenizer_json
from bpe_spark.tokenizer.model import BpeModel
from bpe_spark.tokenizer.model_file import write_model

if TYPE_CHECKING:
    from bpe_spark.tokenizer.pipeline import Pipeline

# Fewer IDs than this decode faster in Python than pyarrow can be imported or called.
_FEW_IDS = 1 << 12


class KernelEngine:
    name = "kernel"

    def __init__(self, model: BpeModel) -> None:
        self.model = model
        self.eos = model.eos
        self.special_tokens = model.special_tokens
        self.tokens = model.decoded_tokens
        self._added_ids = {token.content: token.id for token in model.added_tokens}

    def token_id(self, token: str) -> int | None:
        if token in self._added_ids:
            return self._added_ids[token]
        as_text = self.model.ids.get(token.encode(errors="surrogatepass"))
        return self.model.ids.get(unspell(token) or b"") if as_text is None else as_text

    def serialize(self) -> bytes:
        return write_model(self.model)

    def tokenizer_json(self) -> bytes:
        return tokenizer_json(self.model)

    def encode(self, texts: Texts, allow_special: bool) -> Encoded:
        return self._pipeline.encode(texts, allow_special)

    def pieces(self, text: Texts, allow_special: bool) -> list[Piece]:
        return self._pipeline.pieces(text, allow_special)

    def decode(self, ids: Array, offsets: I64) -> Texts:
        if len(ids) < _FEW_IDS:
            tokens = Texts.of(self.tokens[id_] for id_ in ids.tolist())
        else:
            tokens = self._token_texts.take(ids)
        return Texts(tokens.data, tokens.offsets[offsets])

    @cached_property
    def _token_texts(self) -> Texts:
        return Texts.of(self.tokens)

    @cached_property
    def _pipeline(self) -> "Pipeline":
        from bpe_spark.tokenizer.pipeline import Pipeline

        return Pipeline(self.model)
