"""The rules that decide which pairs may be merged, and the record of one merge."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from bpe_spark.tokenizer.models.byte_bpe import BYTE_ORDER
from bpe_spark.tokenizer.models.kinds import BYTE_BPE, KINDS, Kind
from bpe_spark.tokenizer.models.subword import WORD_END, WORD_START, name_of

BYTES = tuple(bytes([byte]) for byte in BYTE_ORDER)
UNLIMITED = 1 << 62


class Merge(NamedTuple):
    left: int
    right: int
    frequency: int


@dataclass(frozen=True)
class Criteria:
    """All that decides the merges, apart from the words.

    `order` says which pair wins. It is a name in `orders.ORDERS`, or "parity".
    """

    merges: int
    min_frequency: int = 2
    max_token_length: int = UNLIMITED
    reserved: frozenset[bytes] = frozenset()  # the names that no learned token may have
    reserved_parts: tuple[bytes, ...] = ()  # what none may contain
    base: tuple[bytes, ...] = BYTES
    kind: str = BYTE_BPE
    order: str = "ids"
    admits: Callable[[bytes], bool] | None = None  # one more test of a learned token

    @property
    def tokens(self) -> int:
        return len(self.base) + self.merges

    @cached_property
    def traits(self) -> Kind:
        return KINDS[self.kind]

    def name(self, token: bytes) -> bytes:
        """Return the token as it is spelt in a vocabulary, with any `##` or `</w>`."""
        return token if self.traits.of_bytes else name_of(self.kind, token).encode()

    def length(self, token: bytes) -> int:
        """Return the token's bytes of text, without the marks of a word's start and end."""
        return len(token if self.traits.of_bytes else token.strip(WORD_START + WORD_END))

    def forbids_any(self, tokens: list[bytes]) -> bool:
        if self.traits.of_bytes and not self.reserved_parts and not self.admits:
            return not self.reserved.isdisjoint(tokens)
        return any(map(self.forbids, tokens))

    def forbids(self, token: bytes) -> bool:
        """Return whether the token is unwanted, or would pass for another, here or in an export."""
        if self.traits.marks_end and b"</w>" in token:
            return True
        if self.traits.marks_start and token.startswith(WORD_START + b"##"):
            return True
        if self.reserved_parts and any(part in token for part in self.reserved_parts):
            return True
        return self.name(token) in self.reserved or bool(self.admits and not self.admits(token))
