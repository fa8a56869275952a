"""The interface between a `Tokenizer` and the code that encodes: our kernel, or a library."""

from dataclasses import dataclass, field
from typing import Protocol

from bpe_spark.arrays import I64, U32, Array, Texts
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.options import Mode

Piece = tuple[bytes, list[int]]  # its text and its IDs
Spans = list[tuple[int, int]]  # for each token, where it starts and ends in a string


@dataclass(frozen=True, eq=False)
class Encoded:
    """The IDs of a batch of texts: text i is `ids[offsets[i] : offsets[i + 1]]`.

    `losses` counts, by kind, what decoding will not restore.
    """

    ids: U32
    offsets: I64
    losses: dict[str, int] = field(default_factory=dict)
    spelling_special: int = 0  # how many texts spell a special token outside their markup


class Engine(Protocol):
    """Encodes and decodes for a `Tokenizer`.

    The `Tokenizer` checks modes first, and lets only one thread at a time encode. It checks IDs for
    a library, and our own `decode` returns None if one has no token.
    """

    name: str
    kind: str
    eos: str | None
    unknown_id: int | None
    added_tokens: dict[str, int]
    special_tokens: dict[str, int]  # the added tokens that are special
    tokens: list[bytes]  # by ID; b"" for an unused one, and for a bare `</w>`

    @property
    def model(self) -> Model | None: ...
    def token_name(self, id_: int) -> str: ...
    def token_id(self, token: str) -> int | None: ...
    def serialize(self) -> bytes: ...
    def tokenizer_json(self) -> bytes | None: ...
    def encode(self, texts: Texts, allow_special: bool, mode: Mode) -> Encoded: ...
    def pieces(self, text: Texts, allow_special: bool, mode: Mode) -> list[Piece]: ...
    def offsets(self, text: str, allow_special: bool, mode: Mode) -> tuple[list[int], Spans]: ...
    def decode(self, ids: Array, offsets: I64) -> Texts | None: ...
