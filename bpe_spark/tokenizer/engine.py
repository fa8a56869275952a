"""What a Tokenizer asks of the code that does its work: our kernel, or the `tokenizers` library."""

from dataclasses import dataclass, field
from typing import Protocol

from bpe_spark.arrays import I64, U32, Array, Texts

Piece = tuple[bytes, list[int]]


@dataclass(frozen=True, eq=False)
class Encoded:
    """Text i is `ids[offsets[i] : offsets[i + 1]]`. `losses` counts what decoding won't restore."""

    ids: U32
    offsets: I64
    losses: dict[str, int] = field(default_factory=dict)


class Engine(Protocol):
    """One thread at a time may encode. IDs to decode are known to be in use."""

    name: str
    eos: str | None
    special_tokens: dict[str, int]
    tokens: list[bytes]  # by ID; b"" for an unused one

    def token_id(self, token: str) -> int | None: ...
    def serialize(self) -> bytes: ...
    def tokenizer_json(self) -> bytes: ...
    def encode(self, texts: Texts, allow_special: bool) -> Encoded: ...
    def pieces(self, text: Texts, allow_special: bool) -> list[Piece]: ...
    def decode(self, ids: Array, offsets: I64) -> Texts: ...
