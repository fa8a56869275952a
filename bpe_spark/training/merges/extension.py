"""Continue a byte-level BPE, ours or anyone's.

Training numbers the bytes and the merges in its own way, and replays the old merges as it would a
checkpoint's. Afterwards every old token has its old ID. Bytes that the old model lacked follow
them, then the new merges, then the new special tokens.
"""

from collections.abc import Sequence
from dataclasses import replace

from bpe_spark.errors import BpeSparkError, readable, refusal
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel, reserved_spellings
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.criteria import BYTES, Criteria, Merge


def extensible(tokenizer: Tokenizer, source: object) -> BpeModel:
    if not isinstance(model := tokenizer.model, BpeModel):
        raise BpeSparkError(
            f"{source} is not a byte-level BPE that runs on our kernel, so it cannot be extended. "
            "Name another, or train afresh."
        )
    return model


class Extension:
    def __init__(self, parent: BpeModel, special_tokens: Sequence[str]) -> None:
        self._parent = parent
        self._missing_bytes = [byte for byte in BYTES if byte not in parent.ids]
        self._added = {token.content for token in parent.added_tokens}
        self._new_specials = [token for token in special_tokens if token not in self._added]
        self.size = parent.vocab_size + len(self._missing_bytes) + len(self._new_specials)
        self.merges: list[Merge] = []
        self._tokens = list(BYTES)
        self._renumber_merges()
        spellings = reserved_spellings(self._new_specials) - reserved_spellings(())
        if clashes := spellings.intersection(parent.ids):
            raise refusal(
                "The tokenizer to extend has the ordinary token {!r}. Change {special_tokens}.",
                readable(min(clashes)),
            )

    def restrict(self, criteria: Criteria) -> Criteria:
        """A new token must be new, and must not contain one that is cut out of the text first."""
        parent = self._parent
        return replace(
            criteria,
            reserved=criteria.reserved.union(parent.ids, reserved_spellings([*self._added])),
            reserved_parts=tuple(t.content.encode() for t in parent.added_tokens if not t.special),
        )

    def model(self, merges: Sequence[Merge]) -> BpeModel:
        parent, learned, spellings = self._parent, merges[len(self.merges) :], list(self._tokens)
        for left, right, _ in learned:
            spellings.append(spellings[left] + spellings[right])
        tokens = [*parent.tokens, *[b""] * (parent.vocab_size - len(parent.tokens))]
        tokens += [*self._missing_bytes, *spellings[len(self._tokens) :]]
        ids = {token: id_ for id_, token in enumerate(tokens)}
        pairs = ((ids[spellings[left]], ids[spellings[right]]) for left, right, _ in learned)
        added = (AddedToken(*entry) for entry in enumerate(self._new_specials, len(tokens)))
        return replace(
            parent,
            tokens=tuple(tokens),
            merges=(*parent.merges, *pairs),
            counts=tuple(merge.frequency for merge in merges),
            added_tokens=(*parent.added_tokens, *added),
        )

    def _renumber_merges(self) -> None:
        parent, ids = self._parent, {token: id_ for id_, token in enumerate(BYTES)}
        counts = parent.counts or (0,) * len(parent.merges)
        for rank, (pair, count) in enumerate(zip(parent.merges, counts, strict=True)):
            left, right = (parent.tokens[id_] for id_ in pair)
            if left not in ids or right not in ids or left + right in ids:
                raise BpeSparkError(
                    f"The tokenizer cannot be extended: its merge {rank:,} does not make a new "
                    "token of two earlier ones, as happens in files converted from tiktoken. "
                    "Name one that has its merges as they were trained."
                )
            self.merges.append(Merge(ids[left], ids[right], count))
            ids[left + right] = len(self._tokens)
            self._tokens.append(left + right)
