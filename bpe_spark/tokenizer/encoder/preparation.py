"""Prepare texts for the pattern, in the order that `tokenizers` does it.

Added tokens are cut out, the rest is normalized, and the added tokens that match normalized text
are cut out too. Then digits are set apart, and each part gets its leading space.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bpe_spark.arrays import I64, Array, Texts
from bpe_spark.pretokenize.digits import split_digits
from bpe_spark.pretokenize.normalizers import spaces_for_signs, start_with_space, with_prefix_space
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder, Cut
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from bpe_spark.tokenizer.models.kinds import ALWAYS, IF_FIRST, IF_MISSING, NEVER
from bpe_spark.tokenizer.models.subword import Model


@dataclass(frozen=True)
class Preparation:
    """The steps that a model takes before its pattern, without its vocabulary."""

    rules: PreTokenizer
    added_tokens: tuple[AddedToken, ...]  # each as it is looked for
    misread: tuple[int, ...]  # IDs that decode otherwise, as an added `ü` with a byte's ID does
    prefix: str
    reads_space_sign: bool
    of_bytes: bool

    @classmethod
    def of(cls, model: Model) -> Self:
        added = tuple(
            replace(token, content=model.as_normalized(token.content))
            if token.normalized
            else token
            for token in model.added_tokens
        )
        misread = tuple(
            token.id for token in added if model.decoded_tokens[token.id] != token.content.encode()
        )
        return cls(
            model.pre_tokenizer,
            added,
            misread,
            model.prefix,
            model.reads_space_sign,
            model.traits.of_bytes,
        )

    def parts(self, texts: Texts, allow_special: bool, first_cut: Cut | None = None) -> "Parts":
        """Run the steps. Return the texts' parts, ready for the pattern."""
        parts, (raw, normalized) = Parts(texts, self.misread), self.finders
        parts.cut(first_cut)
        parts.cut(raw.cut(parts.texts, allow_special))
        parts.change(self.rules.normalized)
        if self.reads_space_sign:
            parts.change(spaces_for_signs)
        if self.prefix == ALWAYS:
            parts.put_spaces_first(self.prefix, self.of_bytes)
        parts.cut(normalized.cut(parts.texts, allow_special))
        if self.rules.digits:
            parts.split_digits(self.rules.digits)
        if self.prefix in (IF_MISSING, IF_FIRST):
            parts.put_spaces_first(self.prefix, self.of_bytes)
        return parts

    @property
    def may_rewrite(self) -> bool:
        return bool(self.rules.normalize) or self.reads_space_sign or self.prefix != NEVER

    def rewritten(self, text: str) -> str | None:
        """Return what the steps make of a text that holds no added token, if it is simple.

        That is the text itself, perhaps after a space. For any other result, return None.
        """
        if self.rules.normalize_string(text) != text or (self.reads_space_sign and "▁" in text):
            return None
        if self.prefix == NEVER:
            return text
        if self.rules.digits:
            return None
        return text if text[0] == " " and self.prefix != ALWAYS else f" {text}"

    @cached_property
    def finders(self) -> list[AddedTokenFinder]:
        """The finders of added tokens: for raw text, and for normalized text."""
        return [
            AddedTokenFinder([token for token in self.added_tokens if token.normalized == is_late])
            for is_late in (False, True)
        ]


class Parts:
    """A batch of documents as it is cut into finer parts, with what is needed to rejoin them."""

    def __init__(self, texts: Texts, misread: tuple[int, ...]) -> None:
        self.texts, self._misread = texts, misread
        self._first_parts = np.arange(len(texts) + 1)  # by document
        self.changed = np.zeros(len(texts), bool)  # by document
        self._stripped_bytes = self._misread_tokens = 0
        self._joins: list[Callable[[Encoded], Encoded]] = []

    @property
    def document_starts(self) -> I64:
        return self.texts.offsets[self._first_parts[:-1]]

    def cut(self, cut: Cut | None) -> None:
        if cut:
            self.texts, self._first_parts = cut.parts, cut.first_parts[self._first_parts]
            self._stripped_bytes += cut.stripped_bytes
            self._misread_tokens += int(np.isin(cut.token_ids, self._misread).sum())
            self._joins.append(cut.rejoin)

    def split_digits(self, digits: str) -> None:
        self.texts, first_parts = split_digits(self.texts, digits)
        self._first_parts = first_parts[self._first_parts]
        self._joins.append(lambda parts: replace(parts, offsets=parts.offsets[first_parts]))

    def change(self, step: Callable[[Texts], tuple[Texts, Array]]) -> None:
        """Apply a step that rewrites text, and note which documents it changed."""
        self.texts, changed_parts = step(self.texts)
        self._note_changes(changed_parts)

    def put_spaces_first(self, prefix: str, of_bytes: bool) -> None:
        """Put a space before the parts that `prefix` asks for.

        A model of characters takes one space from a document's start when it decodes. So there a
        document counts as changed if it gets no space at its start, or gets one anywhere else.
        """
        is_first = np.zeros(len(self.texts) + 1, bool)
        is_first[self._first_parts] = True
        chosen = np.diff(self.texts.offsets) > 0
        is_first = is_first[:-1] & chosen
        if prefix != ALWAYS:
            chosen &= ~start_with_space(self.texts) & (is_first | (prefix != IF_FIRST))
        self.texts = with_prefix_space(self.texts, chosen)
        self._note_changes(np.flatnonzero(chosen if of_bytes else chosen ^ is_first))

    def _note_changes(self, changed_parts: Array) -> None:
        self.changed[self._first_parts.searchsorted(changed_parts, "right") - 1] = True

    def rejoin(self, encoded: Encoded) -> Encoded:
        """Turn the parts' IDs into the documents', with their added tokens and their losses."""
        for join in reversed(self._joins):
            encoded = join(encoded)
        changed = int(np.count_nonzero(self.changed))
        if not (changed or self._stripped_bytes or self._misread_tokens):
            return encoded
        losses = Counter(dropped_bytes=self._stripped_bytes, normalized_documents=changed)
        losses["tokens_that_decode_otherwise"] = self._misread_tokens
        return replace(encoded, losses=dict(losses + Counter(encoded.losses)))
