"""The attributes that all models share."""

from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from bpe_spark.arrays import I64


class ModelBase:
    """The base of the three model classes, with defaults for the features that a model lacks."""

    tokens: Any  # these four are fields in one model, and computed in another
    names: Any
    added_tokens: Any
    pre_tokenizer: Any
    merges: tuple[tuple[int, int], ...]
    scores: tuple[int, ...] = ()
    word_edges: Any = None
    proto: bytes | None = None
    end_of_word = "none"
    ignore_merges = byte_fallback = reads_space_sign = False

    @cached_property
    def ids(self) -> dict[bytes, int]:
        """The ID of each token that pieces can encode to, by its bytes."""
        return {token: id_ for id_, token in enumerate(self.tokens) if token}

    @cached_property
    def pairs(self) -> I64:
        """The merges as an array, with a row of two IDs for each."""
        return np.fromiter(chain.from_iterable(self.merges), np.int64).reshape(-1, 2)

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        return {token.content: token.id for token in self.added_tokens if token.special}

    @property
    def named_merges(self) -> list[tuple[str, str]]:
        return [(self.names[left], self.names[right]) for left, right in self.merges]

    @property
    def word_rules(self) -> Any:
        """The rules by which to count a corpus's words, to extend or shrink this model.

        No token of this model, or of one made from it, crosses such a word.
        """
        return self.pre_tokenizer

    def as_normalized(self, content: str) -> str:
        """Return the text to search for, for an added token that is found after normalizing."""
        return str(self.pre_tokenizer.normalize_string(content))
