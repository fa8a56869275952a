"""Another library's BPE of characters, with `▁` for a space and byte fallback, as in Llama 2.

It has no pattern, and merges run over the whole text. But if no token has `e` followed by a space,
no merge ever joins those two. So we derive a pattern that cuts at such places, and the pieces can
be cached like any others.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import TIKTOKEN
from bpe_spark.pretokenize.regex.spelling import listed
from bpe_spark.pretokenize.unicode import mask_of, named_set, set_of
from bpe_spark.tokenizer.models.base import ModelBase
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from bpe_spark.tokenizer.models.kinds import (
    ALWAYS,
    KINDS,
    MAX_MERGES,
    MAX_VOCAB_SIZE,
    SENTENCEPIECE_BPE,
    SPACE_SIGN,
    Kind,
)

_WORD, _DIGIT, _REST = r"[\p{L}\p{M}]", r"\p{N}", r"[^\p{L}\p{M}\p{N} ]"


@dataclass(frozen=True, repr=False)
class SpaceBpeModel(ModelBase):
    """A SentencePiece-style BPE, together with the file that it was read from.

    `stored` is JSON that loads as this model, and `proto` is its `.model`, if it came from one.
    """

    kind: ClassVar[str] = SENTENCEPIECE_BPE
    traits: ClassVar[Kind] = KINDS[SENTENCEPIECE_BPE]
    counts: ClassVar[tuple[int, ...]] = ()
    byte_fallback = reads_space_sign = True
    pieces: tuple[str, ...]  # the vocabulary's names, by ID
    ordinary: frozenset[int]  # the IDs that characters and merges can give
    merges: tuple[tuple[int, int], ...]
    ranks: tuple[int, ...]  # merges of equal score share the first one's
    added_tokens: tuple[AddedToken, ...]
    first_byte_id: int
    unknown_id: int | None
    prefix: str
    stored: bytes
    proto: bytes | None = None
    splits_at_spaces: bool = False
    eos: str | None = None

    def __post_init__(self) -> None:
        highest = max(len(self.pieces), *(token.id + 1 for token in self.added_tokens), 0)
        if highest > MAX_VOCAB_SIZE or len(self.merges) > MAX_MERGES:
            raise BpeSparkError(f"A tokenizer holds at most {MAX_VOCAB_SIZE:,} tokens.")

    @cached_property
    def names(self) -> list[str]:
        names = dict(enumerate(self.pieces)) | {
            token.id: token.content for token in self.added_tokens
        }
        return [names.get(id_, "") for id_ in range(max(names) + 1)]

    @cached_property
    def decoded_tokens(self) -> list[bytes]:
        decoded = [name.replace(SPACE_SIGN, " ").encode() for name in self.names]
        decoded[self.first_byte_id : self.first_byte_id + 256] = (bytes([n]) for n in range(256))
        return decoded

    @cached_property
    def tokens(self) -> tuple[bytes, ...]:
        decoded = enumerate(self.decoded_tokens)
        return tuple(text if id_ in self.ordinary else b"" for id_, text in decoded)

    @property
    def vocab_size(self) -> int:
        return len(self.names)

    @property
    def alphabet(self) -> list[bytes]:
        return [token if len(token.decode()) == 1 else b"" for token in self.tokens]

    def symbols_of(self, piece: bytes) -> list[int]:
        """Return a piece's IDs before any merge: its characters, or an unknown one's bytes."""
        symbols = []
        for character in map(str.encode, piece.decode()):
            fallback = [self.first_byte_id + byte for byte in character]
            symbols += [self.ids[character]] if character in self.ids else fallback
        return symbols

    @cached_property
    def merged_ids(self) -> list[int]:
        return [self.ids[self.tokens[left] + self.tokens[right]] for left, right in self.merges]

    def as_normalized(self, content: str) -> str:
        """Return the text to search for. `tokenizers` puts the prefix space before it too."""
        space = " " if self.prefix == ALWAYS and self.proto is None else ""
        return space + content.replace(SPACE_SIGN, " ")

    @cached_property
    def pre_tokenizer(self) -> PreTokenizer:
        return _pre_tokenizer_joining(self._joins)

    @cached_property
    def word_rules(self) -> PreTokenizer:
        """The model's pieces, also joined before each letter, so that new tokens can grow."""
        return _pre_tokenizer_joining([*self._joins, f"[ {_WORD[1:-1]}](?={_WORD})"])

    @cached_property
    def _joins(self) -> list[str]:
        """Regexes for the characters after which a piece goes on, one for each group of them.

        A piece goes on if some token has the next character after any character of this one's
        group.
        """
        in_words, is_digit = mask_of(named_set("L") | named_set("M")), mask_of(named_set("N"))
        followers = defaultdict[str, set[int]](set)
        for left, right in {pair for token in self.ids for pair in pairwise(token.decode())}:
            group = _WORD if in_words[ord(left)] else _DIGIT if is_digit[ord(left)] else _REST
            if not (right == " " and self.splits_at_spaces):
                followers[" " if left == " " else group].add(ord(right))
        return [
            f"{group}(?={listed(set_of((code, code) for code in followers[group]))})"
            for group in (" ", _WORD, _DIGIT, _REST)
        ]


def _pre_tokenizer_joining(joins: list[str]) -> PreTokenizer:
    """Return a pre-tokenizer that cuts after every character that none of `joins` matches."""
    return PreTokenizer(rf"(?:{'|'.join(joins)})*[\s\S]", dialect=TIKTOKEN)


def first_byte_id(ids: Mapping[str, int]) -> int | None:
    """Return the ID of `<0x00>` if all 256 bytes follow from it in order, and else None."""
    first = ids.get("<0x00>", 0)
    return first if all(ids.get(f"<0x{n:02X}>") == first + n for n in range(256)) else None
