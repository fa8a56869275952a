"""All that decides a tokenizer apart from its words, with the defaults filled in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xxhash

from bpe_spark.errors import BpeSparkError
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.files.native import write_model
from bpe_spark.tokenizer.models.byte_bpe import BpeModel, check_special_tokens, reserved_spellings
from bpe_spark.tokenizer.models.kinds import (
    BYTE_BPE,
    CHAR_BPE,
    SPACE_KEEPING,
    WORDPIECE,
    unknown_token,
)
from bpe_spark.tokenizer.models.subword import SubwordModel
from bpe_spark.training.criteria import BYTES, UNLIMITED, Criteria
from bpe_spark.training.merges.extension import Extension
from bpe_spark.training.options import DEFAULT_SPECIAL_TOKEN, TrainOptions
from bpe_spark.training.weights import count_unit
from bpe_spark.words.rules import SPLITTING

_SENTENCEPIECE_COVERAGE = 0.9995
_USUAL_EOS = (DEFAULT_SPECIAL_TOKEN, "</s>", "<eos>", "[SEP]")


@dataclass(frozen=True)
class TrainerSpec:
    options: TrainOptions
    pre_tokenizer: PreTokenizer
    parent: BpeModel | None = None  # the tokenizer to extend

    def __post_init__(self) -> None:
        check_special_tokens(self.special_tokens)
        if self.options.eos is not None:
            self.require_special(self.options.eos, "--eos")
        least = self.fixed_size(BYTES if self.options.model == BYTE_BPE else ())
        self.require_room(self.extension.size if self.extension else least)

    @cached_property
    def extension(self) -> Extension | None:
        return Extension(self.parent, self.special_tokens) if self.parent else None

    @property
    def special_tokens(self) -> tuple[str, ...]:
        """The named ones, then the reserved ones. A model's unknown token is not among them."""
        options, named = self.options, self.options.special_tokens
        if named is None:
            named = () if self.parent else (DEFAULT_SPECIAL_TOKEN,)
        if options.model != BYTE_BPE:
            named = tuple(token for token in named if token != unknown_token(options.model))
        return (*named, *(f"<|reserved_{n}|>" for n in range(options.reserved_tokens or 0)))

    @property
    def all_special_tokens(self) -> set[str]:
        """With the parent's, and the unknown token."""
        if self.options.model != BYTE_BPE:
            return {unknown_token(self.options.model), *self.special_tokens}
        return {*self.special_tokens, *(self.parent.special_tokens if self.parent else ())}

    @property
    def eos(self) -> str | None:
        """The end-of-document token. That of another library's tokenizer is never guessed."""
        if self.options.eos is not None:
            return self.options.eos
        if self.parent:
            return self.parent.eos
        named = self.special_tokens[: -(self.options.reserved_tokens or 0) or None]
        return next((token for token in (*_USUAL_EOS, *named) if token in named), None)

    @property
    def count_unit(self) -> int:
        """What one occurrence counts for in the weighted words."""
        return count_unit(self.options.weights, self.options.temperature)

    @property
    def end_of_word(self) -> str:
        return self.options.end_of_word or (
            "separate" if self.options.model == CHAR_BPE else "none"
        )

    @property
    def byte_fallback(self) -> bool:
        return self._is_like_sentencepiece and self.options.byte_fallback is not False

    @property
    def character_coverage(self) -> float:
        default = _SENTENCEPIECE_COVERAGE if self._is_like_sentencepiece else 1.0
        return self.options.character_coverage or default

    @property
    def order(self) -> str:
        if self.options.model == WORDPIECE:
            return self.options.score or "likelihood"
        return self.options.ties or "ids"

    @property
    def identity(self) -> dict[str, Any]:
        options, rules = self.options, self.pre_tokenizer
        given = "model vocab_size min_frequency max_token_length min_word_count initial_alphabet"
        given += " weights temperature"
        derived = "special_tokens eos end_of_word byte_fallback character_coverage order"
        return {
            **{name: getattr(options, name) for name in given.split()},
            **{name: getattr(self, name) for name in derived.split()},
            **{name: getattr(rules, name) for name in SPLITTING},
            "extend": self.parent and xxhash.xxh3_128_hexdigest(write_model(self.parent)),
        }

    def fixed_size(self, base: Sequence[bytes]) -> int:
        """How many tokens are not learned."""
        has_unknown = self.options.model != BYTE_BPE
        return len(base) + 256 * self.byte_fallback + has_unknown + len(self.special_tokens)

    def require_special(self, token: str, flag: str) -> None:
        if token not in self.all_special_tokens:
            raise BpeSparkError(
                f"The tokenizer will have no token {token!r} for {flag}. "
                "Add it with --special-token."
            )

    def require_room(self, fixed_size: int) -> None:
        smallest = min(self.options.sizes, default=fixed_size)
        if smallest < fixed_size:
            may_shrink = self.options.model != BYTE_BPE and smallest > self.fixed_size(())
            other_way = ", or lower --character-coverage" * may_shrink
            raise BpeSparkError(
                f"--vocab-size cannot be {smallest:,}: the tokens that are not learned need at "
                f"least {fixed_size:,}. Raise it{other_way}."
            )

    def criteria(self, base: tuple[bytes, ...], merges: int) -> Criteria:
        options = self.options
        return Criteria(
            merges,
            min(options.min_frequency * self.count_unit, UNLIMITED),
            min(options.max_token_length or UNLIMITED, UNLIMITED),
            frozenset(reserved_spellings([*self.all_special_tokens])),
            base=base,
            kind=options.model,
            order=self.order,
        )

    def subword_model(self, tokens: Sequence[bytes], **learned: Any) -> SubwordModel:
        return SubwordModel(
            self.options.model,
            tuple(tokens),
            self.pre_tokenizer,
            self.special_tokens,
            self.eos,
            end_of_word=self.end_of_word,
            byte_fallback=self.byte_fallback,
            **learned,
        )

    @property
    def _is_like_sentencepiece(self) -> bool:
        return self.options.model in SPACE_KEEPING and self.options.model != BYTE_BPE
