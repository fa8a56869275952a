"""A model whose base symbols are characters: classic or SentencePiece BPE, WordPiece or Unigram.

A token is UTF-8, with a space as itself. No token holds `▁`, other libraries' name for a space.
WordPiece starts a word's first token with WORD_START, and classic BPE ends its last with WORD_END.
Neither byte occurs in UTF-8, so no text passes for a mark, and a merged token is always its two
parts joined.

IDs are `tokens`, then the 256 bytes if `byte_fallback`, then `unknown`, then the added tokens.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from bpe_spark.arrays import U8
from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.models.base import ModelBase
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel, check_special_tokens
from bpe_spark.tokenizer.models.kinds import (
    END_OF_WORD,
    KINDS,
    MAX_VOCAB_SIZE,
    NEVER,
    SCORES,
    SPACE_SIGN,
    Kind,
)
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel

WORD_START, WORD_END = b"\xfe", b"\xff"
STARTS_WORD, ENDS_WORD = 1, 2
SCORE_UNIT = 1 << 10  # a Unigram score is a whole number of these parts, so its sums are exact


@dataclass(frozen=True, repr=False)
class SubwordModel(ModelBase):
    """The tokens of a model of characters, with its merges or scores and its rules."""

    prefix: ClassVar[str] = NEVER
    stored: ClassVar[None] = None
    kind: str
    tokens: tuple[bytes, ...]  # the alphabet, then what was learned
    pre_tokenizer: PreTokenizer
    specials: tuple[str, ...] = ()  # the added tokens after the unknown one
    eos: str | None = None
    merges: tuple[tuple[int, int], ...] = ()  # they make the last tokens, in order
    counts: tuple[int, ...] = ()  # of the merges
    scores: tuple[int, ...] = ()  # Unigram's: each token's log probability times SCORE_UNIT
    end_of_word: str = "none"  # classic BPE's
    byte_fallback: bool = False
    not_special: tuple[str, ...] = ()  # those of `specials` that are found in any text

    def __post_init__(self) -> None:
        check_special_tokens((self.unknown, *self.specials))
        joined = [self.tokens[left] + self.tokens[right] for left, right in self.merges]
        has_start_mark = any(token.startswith(WORD_START) for token in self.tokens)
        has_end_mark = any(token.endswith(WORD_END) for token in self.tokens)
        faults = {
            "This kind of model is not one of characters.": self.traits.of_bytes,
            f"A tokenizer holds at most {MAX_VOCAB_SIZE:,} tokens.": (
                self.vocab_size > MAX_VOCAB_SIZE
            ),
            "A token is empty or occurs twice.": len(self.ids) != len(self.tokens),
            "A token is not UTF-8.": not all(map(_is_text, self.tokens)),
            "A token has a mark of another kind of model.": (
                (has_start_mark and not self.traits.marks_start)
                or (has_end_mark and not self.traits.marks_end)
            ),
            "The merges do not make the tokens.": (
                joined != list(self.tokens[self.alphabet_size :])
                or any(min(pair) < 0 for pair in self.merges)
            ),
            "The merges and their counts differ in number.": len(self.counts) != len(self.merges),
            "The tokens and their scores differ in number.": (
                len(self.scores) != (len(self.tokens) if self.traits.method == SCORES else 0)
            ),
            "A score is out of range.": max(map(abs, self.scores), default=0) >= 1 << 31,
            "The end of a word cannot be marked that way.": (
                self.end_of_word not in (END_OF_WORD if self.traits.marks_end else ("none",))
            ),
            "This kind of model has no byte fallback.": (
                self.byte_fallback and not self.traits.keeps_spaces
            ),
            "The end-of-document token is not special.": (
                self.eos not in (None, *self.special_tokens)
            ),
        }
        for message, applies in faults.items():
            if applies:
                raise BpeSparkError(message)

    @property
    def traits(self) -> Kind:
        return KINDS[self.kind]

    @property
    def unknown(self) -> str:
        return self.traits.unknown or ""

    @property
    def alphabet_size(self) -> int:
        """The number of tokens that no merge makes."""
        return len(self.tokens) - len(self.merges)

    @property
    def alphabet(self) -> tuple[bytes, ...]:
        return self.tokens[: self.alphabet_size]

    @cached_property
    def unmerged(self) -> "SubwordModel":
        """The same model with only its alphabet."""
        return replace(self, tokens=self.alphabet, merges=(), counts=())

    @property
    def first_byte_id(self) -> int:
        return len(self.tokens)

    @property
    def ranks(self) -> range:
        return range(len(self.merges))

    @property
    def unknown_id(self) -> int:
        return len(self.tokens) + 256 * self.byte_fallback

    @property
    def vocab_size(self) -> int:
        return self.unknown_id + 1 + len(self.specials)

    @cached_property
    def merged_ids(self) -> list[int]:
        return list(range(self.alphabet_size, len(self.tokens)))

    @cached_property
    def added_tokens(self) -> tuple[AddedToken, ...]:
        contents = enumerate((self.unknown, *self.specials), self.unknown_id)
        return tuple(AddedToken(id_, text, text not in self.not_special) for id_, text in contents)

    @cached_property
    def decoded_tokens(self) -> list[bytes]:
        """Each ID's text, without marks."""
        fallback = (bytes([byte]) for byte in range(256 * self.byte_fallback))
        added = (token.content.encode() for token in self.added_tokens)
        return [*map(_unmarked, self.tokens), *fallback, *added]

    @cached_property
    def word_edges(self) -> U8 | None:
        """By ID, the STARTS_WORD and ENDS_WORD flags, which say where decoding puts a space.

        It is None for a model whose tokens hold their spaces.
        """
        if self.traits.keeps_spaces:
            return None
        edges = np.full(self.vocab_size, STARTS_WORD | ENDS_WORD, np.uint8)
        edges[: len(self.tokens)] = [
            STARTS_WORD * token.startswith(WORD_START) | ENDS_WORD * token.endswith(WORD_END)
            for token in self.tokens
        ]
        if not self.traits.marks_start:  # its unknown token is a character, not a word
            edges[self.unknown_id] = 0
        return edges

    @cached_property
    def names(self) -> list[str]:
        """Each ID as other libraries spell it: `▁the`, `##ing`, `est</w>`, `<0x41>`."""
        fallback = [f"<0x{byte:02X}>" for byte in range(256 * self.byte_fallback)]
        added = (token.content for token in self.added_tokens)
        return [*(name_of(self.kind, token) for token in self.tokens), *fallback, *added]


Model = BpeModel | SubwordModel | SpaceBpeModel


def _unmarked(token: bytes) -> bytes:
    return token.removeprefix(WORD_START).removesuffix(WORD_END)


def _is_text(token: bytes) -> bool:
    return _unmarked(token).decode(errors="ignore").encode() == _unmarked(token)


def name_of(kind: str, token: bytes) -> str:
    """Return a token's name as other libraries spell it: `▁the`, `##ing` or `est</w>`."""
    if KINDS[kind].marks_start:
        return token[1:].decode() if token.startswith(WORD_START) else f"##{token.decode()}"
    return token.replace(WORD_END, b"</w>").decode().replace(" ", SPACE_SIGN)
