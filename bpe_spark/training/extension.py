"""Continue a byte-level BPE, ours or anyone's.

The slices start from words that the parent has encoded, and new merges rank after all of its own.
Every old token keeps its ID. Bytes that the parent lacked follow them, then the new merges, then
the new special tokens.

Training has its own numbers, which decide ties: the bytes, then the parent's tokens in the order of
their merges. So extending a tokenizer of ours gives the merges of training the larger size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from bpe_spark.arrays import I32, I64, Texts, offsets_of
from bpe_spark.errors import BpeSparkError, readable, refusal
from bpe_spark.tokenizer.files.fillers import NUMBERED_TOKEN, with_special_tokens
from bpe_spark.tokenizer.files.native import write_model
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel, reserved_spellings
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.criteria import BYTES, Criteria, Merge
from bpe_spark.training.scripts import Scripts
from bpe_spark.training.symbols import GAP
from bpe_spark.words.batch import WordBatch

PARENT_IDS_FILE = "parent_ids.json"
_SPELT_AT_ONCE = 1 << 22  # bytes; each takes some twenty on the way


def extensible(
    tokenizer: Tokenizer, source: object, special_tokens: Sequence[str] = ()
) -> BpeModel:
    """Those of `special_tokens` that come with an ID, as `T=ID`, are the parent's own."""
    if not isinstance(model := tokenizer.model, BpeModel):
        raise BpeSparkError(
            f"{source} is not a byte-level BPE that runs on our kernel, so it cannot be extended. "
            "Name another, or train afresh."
        )
    numbered = list(filter(NUMBERED_TOKEN.fullmatch, special_tokens))
    parent = with_special_tokens(model, model.added_tokens, numbered) if numbered else model
    ids = {token.content: token.id for token in parent.added_tokens}
    for token in model.added_tokens:
        if ids[token.content] != token.id:
            problem = f"{source} gives {token.content!r} the ID {token.id}"
            raise refusal("{}, and every old ID stays. Mend {special_tokens}.", problem)
    is_of_ranks = parent.ignore_merges and not any(parent.counts)
    if is_of_ranks and not parent.added_tokens:
        raise refusal(
            "{} lists no special tokens, so new tokens would take their IDs, from {} on. Give the "
            "model's own with {special_tokens}, each as T=ID, and its highest among them.",
            *(source, parent.vocab_size),
        )
    return parent


def without_ids(special_tokens: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        found[1] if (found := NUMBERED_TOKEN.fullmatch(entry)) else entry
        for entry in special_tokens
    )


def _base_tokens(parent: Model) -> tuple[bytes, ...]:
    return (*BYTES, *dict.fromkeys(parent.tokens[id_] for id_ in parent.merged_ids))


@dataclass(frozen=True)
class ParentEncoding:
    """An alphabet of the parent's tokens, for the slices."""

    parent: bytes
    size: int
    scripts: tuple[str, ...]

    def spell(self, batch: WordBatch, order: I64) -> tuple[I32, I64]:
        """As `Alphabet.spell` does. A word that can hold no new token is left empty."""
        from bpe_spark.tokenizer.encoder.piece_encoder import word_encoder

        parent = Tokenizer.deserialize(self.parent).model
        assert parent is not None
        numbers = {token: number for number, token in enumerate(_base_tokens(parent))}
        # A token that no merge makes is a whole word, so it is in no pair and any number will do.
        by_id = np.array([numbers.get(token, 0) for token in parent.tokens], np.int32)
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


class Extension:
    def __init__(
        self, parent: BpeModel, special_tokens: Sequence[str], scripts: tuple[str, ...] = ()
    ) -> None:
        self._parent, self._scripts = parent, scripts
        gap = [b""] * (parent.vocab_size - len(parent.tokens))
        self._tokens = (*parent.tokens, *gap, *(byte for byte in BYTES if byte not in parent.ids))
        self._added = {token.content for token in parent.added_tokens}
        self._new_specials = [token for token in special_tokens if token not in self._added]
        self.size = len(self._tokens) + len(self._new_specials)
        self.base = _base_tokens(parent)
        spellings = reserved_spellings(self._new_specials) - reserved_spellings(())
        if clashes := spellings.intersection(parent.ids):
            raise refusal(
                "The tokenizer to extend has the ordinary token {!r}. Change {special_tokens}.",
                readable(min(clashes)),
            )

    @property
    def alphabet(self) -> ParentEncoding:
        with_all_bytes = write_model(replace(self._parent, tokens=self._tokens))
        return ParentEncoding(with_all_bytes, len(self.base), self._scripts)

    def learned_of(self, checkpoint: dict[str, Any]) -> list[Any]:
        """A stored checkpoint without `only_new` lists the parent's merges too."""
        inherited = 0 if checkpoint.get("only_new") else len(self._parent.merges)
        return list(checkpoint["merges"][inherited:])

    def restrict(self, criteria: Criteria) -> Criteria:
        """A new token must be new, and must not contain one that is cut out of the text first."""
        parent = self._parent
        return replace(
            criteria,
            reserved=criteria.reserved.union(parent.ids, reserved_spellings([*self._added])),
            reserved_parts=tuple(t.content.encode() for t in parent.added_tokens if not t.special),
            admits=Scripts(self._scripts).admits if self._scripts else None,
        )

    def model(self, learned: Sequence[Merge]) -> BpeModel:
        parent, spellings = self._parent, list(self.base)
        for left, right, _ in learned:
            spellings.append(spellings[left] + spellings[right])
        tokens = [*self._tokens, *spellings[len(self.base) :]]
        inherited = parent.counts or (0,) * len(parent.merges)
        ids = {token: id_ for id_, token in enumerate(tokens)}
        pairs = ((ids[spellings[left]], ids[spellings[right]]) for left, right, _ in learned)
        added = (AddedToken(*entry) for entry in enumerate(self._new_specials, len(tokens)))
        return replace(
            parent,
            tokens=tuple(tokens),
            merges=(*parent.merges, *pairs),
            counts=(*inherited, *(merge.frequency for merge in learned)),
            added_tokens=(*parent.added_tokens, *added),
        )

    def parent_ids(self, model: Model) -> bytes:
        """JSON: by each new ID, the parent's IDs for its text. A byte that it lacks has none."""
        from bpe_spark.tokenizer.encoder.piece_encoder import word_encoder

        first, parent = self._parent.vocab_size, Tokenizer.from_model(self._parent)
        encoded = word_encoder(self._parent).encode(Texts.of(model.tokens[first:]))
        rows = [encoded.ids[start:end].tolist() for start, end in pairwise(encoded.offsets)]
        rows += map(parent.encode, self._new_specials)
        return orjson.dumps({str(id_): row for id_, row in enumerate(rows, first)})
