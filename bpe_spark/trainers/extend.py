"""Extend any BPE with new merges, whoever trained it.

The slices start from words that the parent has encoded, and new merges rank after all the old ones.
Every old token keeps its ID. The bytes or characters that the parent lacked follow them, then the
new merges, then the new special and added tokens.

To break ties, training numbers the alphabet first, and then the parent's tokens in the order of
their merges. So extending a tokenizer that bpe-spark trained gives the merges of the larger size.
"""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, Generic, Self, TypeVar

import numpy as np

from bpe_spark.arrays import I32, I64, offsets_of
from bpe_spark.errors import named, readable, refusal
from bpe_spark.tokenizer.editing import edited
from bpe_spark.tokenizer.io.native import write_model
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel, reserved_spellings
from bpe_spark.tokenizer.models.kinds import SPACE_SIGN
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel
from bpe_spark.tokenizer.models.subword import Model, name_of
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.criteria import BYTES, Criteria, Merge
from bpe_spark.trainers.messages import GAP
from bpe_spark.trainers.scripts import Scripts
from bpe_spark.wordcount.batch import WordBatch

Parent = TypeVar("Parent", BpeModel, SpaceBpeModel)
_SPELT_AT_ONCE = 1 << 22  # bytes of words; encoding takes about 20 times as much memory


def _base_tokens(parent: Model) -> tuple[bytes, ...]:
    """Return the parent's alphabet, and then its merged tokens in the order of their merges."""
    alphabet = BYTES if parent.traits.of_bytes else filter(None, parent.alphabet)
    return (*alphabet, *dict.fromkeys(parent.tokens[id_] for id_ in parent.merged_ids))


@dataclass(frozen=True)
class ParentEncoding:
    """The base symbols of an extension's slices: the tokens that the parent cuts words into."""

    parent: bytes
    size: int
    scripts: tuple[str, ...]

    def spell(self, batch: WordBatch, order: I64) -> tuple[I32, I64]:
        """Encode the words, and return them as `Alphabet.spell` does.

        A word that has none of the chosen scripts can hold no new token, and is left empty.
        """
        from bpe_spark.tokenizer.encoder.piece_encoder import word_encoder

        parent = Tokenizer.deserialize(self.parent).model
        assert parent is not None
        numbers = {token: number for number, token in enumerate(_base_tokens(parent))}
        # Other tokens join no pair: whole words that no merge makes, and fallback bytes.
        by_id = np.array([numbers.get(token, GAP) for token in parent.decoded_tokens], np.int32)
        if parent.byte_fallback:
            by_id[parent.first_byte_id :][:256] = GAP
        is_kept = np.ones(len(order), bool)
        if self.scripts:
            is_kept = Scripts(self.scripts).are_in(batch.words)[order]
        encoder, lengths = word_encoder(parent), offsets_of(batch.lengths[order])
        cuts = lengths.searchsorted(np.arange(0, lengths[-1], _SPELT_AT_ONCE)[1:])
        symbols = np.empty(lengths[-1] + len(order) + 1, np.int32)  # only its start is touched
        symbols[0], cell = GAP, 0
        for first, last in pairwise([0, *cuts.tolist(), len(order)]):
            kept = is_kept[first:last]
            encoded = encoder.encode(batch.words.take(order[first:last][kept]))
            ends = encoded.offsets[offsets_of(kept)][1:]
            spelt = np.insert(by_id[encoded.ids], ends, GAP)
            symbols[cell + 1 : cell + 1 + len(spelt)] = spelt
            lengths[first:last] = cell + ends + np.arange(1, len(ends) + 1)
            cell += len(spelt)
        return symbols[: cell + 1], lengths[:-1]


@dataclass(frozen=True)
class Extension(ABC, Generic[Parent]):
    """A parent that is being extended: what training starts from, and how it gains tokens."""

    parent: Parent
    special_tokens: Sequence[str]  # those that the parent lacks
    scripts: tuple[str, ...] = ()
    added_tokens: Sequence[str] = ()  # likewise; `model` leaves room for them at the end

    def __post_init__(self) -> None:
        for option in ("special_tokens", "added_tokens"):
            tokens = getattr(self, option)
            spellings = reserved_spellings(tokens) - reserved_spellings(())
            if clashes := spellings.union(map(str.encode, tokens)) & self._taken_names:
                raise refusal(
                    "The tokenizer to extend has the ordinary token {!r}. Change {}.",
                    readable(min(clashes)),
                    named(option),
                )

    @property
    def size(self) -> int:
        """The size of the vocabulary before any token is learned."""
        return self.parent.vocab_size + len(self.special_tokens) + len(self.added_tokens)

    @cached_property
    def base(self) -> tuple[bytes, ...]:
        return _base_tokens(self._completed_parent)

    @property
    def alphabet(self) -> ParentEncoding:
        return ParentEncoding(write_model(self._completed_parent), len(self.base), self.scripts)

    def learned_of(self, checkpoint: dict[str, Any]) -> list[Any]:
        """Return a checkpoint's new merges. One without `only_new` lists the parent's too."""
        inherited = 0 if checkpoint.get("only_new") else len(self.parent.merges)
        return list(checkpoint["merges"][inherited:])

    def restrict(self, criteria: Criteria) -> Criteria:
        """Forbid tokens that the parent has, or that contain one of its plain added tokens.

        Added tokens are cut out of a text first, so no merge could ever make such a token.
        """
        added = self.parent.added_tokens
        plain: list[bytes] = [token.content.encode() for token in added if not token.special]
        names = reserved_spellings([token.content for token in added])
        return replace(
            criteria,
            reserved=criteria.reserved.union(self._taken_names, names),
            reserved_parts=(*criteria.reserved_parts, *plain),
            admits=Scripts(self.scripts).admits if self.scripts else None,
        )

    @abstractmethod
    def model(self, learned: Sequence[Merge], room: int, eos: str | None) -> Parent:
        """Return the parent with up to `room` new tokens. `learned` has no more than that."""

    @property
    @abstractmethod
    def _completed_parent(self) -> Parent:
        """The parent, with all of the alphabet that merges may use."""

    @property
    @abstractmethod
    def _taken_names(self) -> set[bytes]:
        """The names of the parent's tokens, as `Criteria` spells them."""

    def _spelled_pairs(self, learned: Sequence[Merge]) -> list[tuple[bytes, bytes]]:
        """Return the bytes of the left and right token of each learned merge."""
        spellings = list(self.base)
        for left, right, _ in learned:
            spellings.append(spellings[left] + spellings[right])
        return [(spellings[left], spellings[right]) for left, right, _ in learned]


class ByteExtension(Extension[BpeModel]):
    """The extension of a byte-level BPE, which first gains any bytes that it lacks."""

    @property
    def size(self) -> int:
        return len(self._tokens) + len(self.special_tokens) + len(self.added_tokens)

    def model(self, learned: Sequence[Merge], room: int, eos: str | None) -> BpeModel:
        parent, pairs = self.parent, self._spelled_pairs(learned)
        tokens = (*self._tokens, *map(b"".join, pairs))
        ids = {token: id_ for id_, token in enumerate(tokens)}
        inherited = parent.counts or (0,) * len(parent.merges)
        added = (AddedToken(*entry) for entry in enumerate(self.special_tokens, len(tokens)))
        return replace(
            parent,
            tokens=tokens,
            merges=(*parent.merges, *((ids[left], ids[right]) for left, right in pairs)),
            counts=(*inherited, *(merge.frequency for merge in learned)),
            added_tokens=(*parent.added_tokens, *added),
            eos=eos,
        )

    @cached_property
    def _tokens(self) -> tuple[bytes, ...]:
        parent = self.parent
        gap = [b""] * (parent.vocab_size - len(parent.tokens))
        return (*parent.tokens, *gap, *(byte for byte in BYTES if byte not in parent.ids))

    @cached_property
    def _completed_parent(self) -> BpeModel:
        return replace(self.parent, tokens=self._tokens)

    @property
    def _taken_names(self) -> set[bytes]:
        return set(self.parent.ids)


@dataclass(frozen=True)
class SpaceExtension(Extension[SpaceBpeModel]):
    """The extension of a SentencePiece-style BPE, which may gain characters as well as merges.

    Characters that the parent spells as bytes compete with merges, by the tokens that they save. No
    merge saves more than a character in it does, so training may take all of them as given.
    """

    savings: Mapping[str, int] = field(default_factory=dict)  # by character, the largest first

    def with_characters(self, counts: Mapping[str, int], least: int) -> Self:
        """Return a copy that may add the missing characters that occur at least `least` times."""
        known = {" ", SPACE_SIGN, *self.parent.names, *self.special_tokens, *self.added_tokens}
        admits = Scripts(self.scripts).admits if self.scripts else bool
        savings = {
            character: count * (len(character.encode()) - 1)
            for character, count in counts.items()
            if count >= least and character not in known and admits(character.encode())
        }
        ranked = sorted(savings.items(), key=lambda entry: (-entry[1], entry[0]))
        return replace(self, savings={character: saving for character, saving in ranked if saving})

    def restrict(self, criteria: Criteria) -> Criteria:
        """Also forbid tokens with two spaces in a row.

        Runs of spaces tie in a `.model`, and a tokenizer.json can follow such ties only for tokens
        that are nothing but spaces.
        """
        criteria = super().restrict(criteria)
        return replace(criteria, reserved_parts=(*criteria.reserved_parts, b"  "))

    def model(self, learned: Sequence[Merge], room: int, eos: str | None) -> SpaceBpeModel:
        characters = [(saving, [character]) for character, saving in self.savings.items()]
        merges = [
            (merge.frequency, [name_of(self.parent.kind, part) for part in pair])
            for merge, pair in zip(learned, self._spelled_pairs(learned), strict=True)
        ]
        best = islice(heapq.merge(characters, merges, key=lambda entry: -entry[0]), room)
        pieces = sorted((parts for _, parts in best), key=len)
        return edited(self.parent, range(self.parent.vocab_size), pieces, self.special_tokens, eos)

    @cached_property
    def _completed_parent(self) -> SpaceBpeModel:
        parent, pieces = self.parent, [[character] for character in self.savings]
        return edited(parent, range(parent.vocab_size), pieces, (), parent.eos)

    @property
    def _taken_names(self) -> set[bytes]:
        return {name.encode() for name in self.parent.names}
