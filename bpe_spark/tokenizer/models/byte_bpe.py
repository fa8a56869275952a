"""Byte-level BPE as plain data, whether we trained it or read it from another library's file."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.models.base import ModelBase
from bpe_spark.tokenizer.models.kinds import (
    BYTE_BPE,
    IF_MISSING,
    KINDS,
    MAX_MERGES,
    MAX_VOCAB_SIZE,
    NEVER,
    Kind,
)

# GPT-2's order of the 256 bytes, and its spelling of each as a visible character.
_VISIBLE = bytes([*range(33, 127), *range(161, 173), *range(174, 256)])
_INVISIBLE = bytes(byte for byte in range(256) if byte not in _VISIBLE)

BYTE_ORDER = _VISIBLE + _INVISIBLE  # the byte of IDs 0 to 255

_CHARACTERS = "".join(
    chr(byte if byte in _VISIBLE else 256 + _INVISIBLE.index(byte)) for byte in range(256)
)
_BYTES = {ord(character): byte for byte, character in enumerate(_CHARACTERS)}


def spell(token: bytes) -> str:
    """Return a token's name in tokenizer.json, where each byte is visible: b" a" is "Ġa"."""
    return codecs.charmap_decode(token, "strict", _CHARACTERS)[0]


def unspell(spelling: str) -> bytes | None:
    """Return the bytes that `spell` writes this way, or None if it writes none so."""
    try:
        return codecs.charmap_encode(spelling, "strict", _BYTES)[0]
    except UnicodeEncodeError:
        return None


@dataclass(frozen=True)
class AddedToken:
    """A token that is found in the text before the text is cut into pieces."""

    id: int
    content: str
    special: bool = True  # found only when the caller allows it
    lstrip: bool = False  # swallows the whitespace before it
    rstrip: bool = False  # swallows the whitespace after it
    normalized: bool = False  # looked for after normalization, not before


@dataclass(frozen=True, repr=False)
class BpeModel(ModelBase):
    """A byte-level BPE's tokens, merges and rules.

    `tokens` holds the bytes of each ID, or b"" for an ID that pieces cannot encode to. `merges`
    holds pairs of IDs by rank, and `counts` how often each occurred, if we trained it.
    """

    kind: ClassVar[str] = BYTE_BPE
    traits: ClassVar[Kind] = KINDS[BYTE_BPE]
    unknown_id: ClassVar[None] = None
    stored: ClassVar[None] = None
    first_byte_id: ClassVar[int] = 0
    tokens: tuple[bytes, ...]
    merges: tuple[tuple[int, int], ...]
    pre_tokenizer: PreTokenizer
    added_tokens: tuple[AddedToken, ...] = ()
    counts: tuple[int, ...] = ()
    eos: str | None = None
    add_prefix_space: bool = False
    ignore_merges: bool = False  # a piece that is a token is that token, whatever the merges say

    @classmethod
    def from_merges(
        cls,
        merges: Sequence[tuple[int, int]],
        counts: Sequence[int],
        pre_tokenizer: PreTokenizer,
        special_tokens: Sequence[str],
        eos: str | None,
    ) -> Self:
        """Build a trained model. The bytes take the first IDs, then merges, then special tokens."""
        check_special_tokens(special_tokens)
        pairs = tuple((int(left), int(right)) for left, right in merges)
        tokens = [bytes([byte]) for byte in BYTE_ORDER]
        for rank, (left, right) in enumerate(pairs):
            if not (0 <= left < len(tokens) and 0 <= right < len(tokens)):
                raise BpeSparkError(f"Merge {rank} joins a token that no earlier merge makes.")
            tokens.append(tokens[left] + tokens[right])
        if clashes := reserved_spellings(special_tokens).intersection(tokens):
            raise BpeSparkError(f"A merge spells the reserved token {min(clashes)!r}.")
        added = (AddedToken(*entry) for entry in enumerate(special_tokens, len(tokens)))
        return cls(tuple(tokens), pairs, pre_tokenizer, tuple(added), tuple(map(int, counts)), eos)

    def __post_init__(self) -> None:
        if self.vocab_size > MAX_VOCAB_SIZE or len(self.merges) > MAX_MERGES:
            raise BpeSparkError(f"A tokenizer holds at most {MAX_VOCAB_SIZE:,} tokens.")
        if len(self.ids) != len(self.tokens) - self.tokens.count(b""):
            raise BpeSparkError("Two tokens have the same bytes.")
        if -1 in self.merged_ids:
            rank = self.merged_ids.index(-1)
            raise BpeSparkError(
                f"Merge {rank} joins or makes a token that is not in the vocabulary."
            )
        if self.counts and len(self.counts) != len(self.merges):
            raise BpeSparkError("The merges and their counts differ in number.")
        if any(token.id < 0 or not token.content for token in self.added_tokens):
            raise BpeSparkError("An added token is empty or has a negative ID.")
        if self.eos is not None and self.eos not in self.special_tokens:
            raise BpeSparkError(
                f"The end-of-document token {self.eos!r} is not one of the special tokens."
            )

    @property
    def prefix(self) -> str:
        return IF_MISSING if self.add_prefix_space else NEVER

    @property
    def ranks(self) -> range:
        return range(len(self.merges))

    @property
    def alphabet(self) -> list[bytes]:
        """By ID, the token if it is a single byte, and else b""."""
        return [token if len(token) == 1 else b"" for token in self.tokens]

    def symbols_of(self, piece: bytes) -> list[int]:
        """Return the IDs of a piece's bytes, before any merge."""
        return [self.ids[token] for byte in piece if (token := bytes([byte])) in self.ids]

    @cached_property
    def merged_ids(self) -> list[int]:
        """The ID of the token that each merge makes, or -1 if the merge is not valid."""
        tokens, ids, size = self.tokens, self.ids, len(self.tokens)
        return [
            ids.get(tokens[left] + tokens[right], -1)
            if 0 <= left < size and 0 <= right < size and tokens[left] and tokens[right]
            else -1
            for left, right in self.merges
        ]

    @cached_property
    def vocab_size(self) -> int:
        return max([len(self.tokens), *(token.id + 1 for token in self.added_tokens)])

    @cached_property
    def spelt_tokens(self) -> list[str]:
        return list(map(spell, self.tokens))

    @property
    def named_merges(self) -> list[tuple[str, str]]:
        return [(self.spelt_tokens[left], self.spelt_tokens[right]) for left, right in self.merges]

    @cached_property
    def names(self) -> list[str]:
        """Each ID as tokenizer.json spells it; "" for an unused ID."""
        names = [*self.spelt_tokens, *[""] * (self.vocab_size - len(self.tokens))]
        for token in self.added_tokens:
            names[token.id] = token.content
        return names

    @cached_property
    def decoded_tokens(self) -> list[bytes]:
        """What each ID decodes to, added tokens included; b"" for an unused ID."""
        decoded = [*self.tokens, *[b""] * (self.vocab_size - len(self.tokens))]
        for token in self.added_tokens:
            decoded[token.id] = decoded[token.id] or token.content.encode()
        return decoded


def reserved_spellings(special_tokens: Sequence[str]) -> set[bytes]:
    """Return the bytes that no learned token may have.

    Such a token would pass for a special token or for `<0x41>`, here or in an export.
    """
    reserved = {b"<0x%02X>" % byte for byte in range(256)}
    for token in special_tokens:
        reserved |= {token.encode(), unspell(token) or token.encode()}
    return reserved


def check_special_tokens(special_tokens: Sequence[str]) -> None:
    """Refuse a token that is empty, repeated, not valid Unicode, or the name of a byte."""
    seen = set()
    for token in special_tokens:
        if not token:
            raise BpeSparkError("An added or special token is empty. Give it some text.")
        if token in seen:
            raise BpeSparkError(
                f"The added or special token {token!r} is given twice. Give it once."
            )
        if any("\ud800" <= character <= "\udfff" for character in token):
            raise BpeSparkError(
                f"The added or special token {token!r} is not valid Unicode. Retype it."
            )
        if len(unspell(token) or token.encode()) == 1:
            raise BpeSparkError(
                f"The added or special token {token!r} is already the name of a byte's token. "
                "Choose a longer one, such as <|pad|>."
            )
        seen.add(token)
