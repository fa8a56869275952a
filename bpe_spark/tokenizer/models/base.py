"""What every model answers, with the defaults of one that lacks a feature."""

from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from bpe_spark.arrays import I64


class ModelBase:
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
        return {token: id_ for id_, token in enumerate(self.tokens) if token}

    @cached_property
    def pairs(self) -> I64:
        """The merges as rows."""
        return np.fromiter(chain.from_iterable(self.merges), np.int64).reshape(-1, 2)

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        return {token.content: token.id for token in self.added_tokens if token.special}

    @property
    def named_merges(self) -> list[tuple[str, str]]:
        return [(self.names[left], self.names[right]) for left, right in self.merges]

    @property
    def word_rules(self) -> Any:
        """What cuts a corpus into words that this model, and any made from it, encodes alone."""
        return self.pre_tokenizer

    def as_normalized(self, content: str) -> str:
        """What a normalized added token is found as."""
        return str(self.pre_tokenizer.normalize_string(content))
