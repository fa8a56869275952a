"""Choose which of a BPE's tokens stay when it is shrunk.

A token is always made by the same merges, wherever it occurs, since no merge crosses its ends. So
each token has one set of *parts*. If "low" is used, and is merged from "lo" and "w", then keeping
"lo" as well keeps every word cut as before.

A token that is no part of another can be dropped. Its parts then stand in its place, and take over
its count.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile

from bpe_spark.tokenizer.editing import Editable
from bpe_spark.tokenizer.models.merging import merge_steps


def essential_ids(model: Editable) -> set[int]:
    """Return the IDs that always stay: bytes and added tokens.

    A SentencePiece-style model also keeps its markers and its runs of spaces.
    """
    ids = {token.id for token in model.added_tokens}
    ids |= {id_ for token, id_ in model.ids.items() if len(token) == 1}
    if model.byte_fallback:
        ids |= {id_ for id_ in ids_in_use(model) if not model.tokens[id_].strip(b" ")}
    return ids


def ids_in_use(model: Editable) -> list[int]:
    return [id_ for id_, name in enumerate(model.names) if name]


def parts_of_tokens(model: Editable) -> dict[int, Sequence[int]]:
    """Map each token to the two that it is last merged from.

    A token that no merges make maps to the tokens at which its merges stop.
    """
    ranks = dict(zip(model.merges, model.ranks, strict=True))
    merged_ids = dict(zip(model.merges, model.merged_ids, strict=True))
    listings = Counter(model.merged_ids)
    parts: dict[int, Sequence[int]] = {
        n: pair for pair, n in merged_ids.items() if listings[n] == 1
    }
    for token, id_ in model.ids.items():
        if id_ in parts or len(token) == 1:
            continue
        symbols = parts[id_] = model.symbols_of(token)
        if symbols == [id_]:  # a character
            parts[id_] = [model.first_byte_id + byte for byte in token]
        elif (steps := list(merge_steps(symbols, ranks, merged_ids))) and len(symbols) == 1:
            _, _, parts[id_] = steps[-1]
    return parts


class Shrinking:
    """Ranks a model's tokens by what dropping each would cost on a corpus."""

    def __init__(self, model: Editable, pinned: set[int]) -> None:
        """`pinned` IDs stay, besides the essential ones."""
        self._ids, self._parts = ids_in_use(model), parts_of_tokens(model)
        self._pinned = pinned | essential_ids(model)

    @property
    def sizes(self) -> range:
        """The sizes that the model can be shrunk to."""
        needed, waiting = set[int](), list(self._pinned.intersection(self._ids))
        while waiting:
            if (id_ := waiting.pop()) not in needed:
                needed.add(id_)
                waiting += self._parts.get(id_, ())
        return range(len(needed), len(self._ids) + 1)

    def kept(self, counts: Sequence[int], size: int | None) -> list[int]:
        """Return the `size` IDs to keep, or with no size, all that are used and their parts."""
        drops = self._drops(list(counts))
        if size is None:
            drops = takewhile(lambda drop: drop[0] == 0, drops)
        else:
            drops = islice(drops, len(self._ids) - size)
        dropped = {id_ for _, id_ in drops}
        return [id_ for id_ in self._ids if id_ not in dropped]

    def _drops(self, counts: list[int]) -> Iterator[tuple[int, int]]:
        """Yield (cost in extra tokens, ID) for each drop: the cheapest, then the highest ID."""

        def entry(id_: int) -> tuple[int, int]:
            return counts[id_] * max(len(self._parts[id_]) - 1, 1), -id_

        users = Counter(chain(self._pinned, *self._parts.values()))
        droppable = [entry(id_) for id_ in self._parts if not users[id_]]
        heapq.heapify(droppable)
        while droppable:
            cost, negated = heapq.heappop(droppable)
            id_ = -negated
            yield cost, id_
            for part in self._parts[id_]:
                counts[part] += counts[id_]
                users[part] -= 1
                if not users[part]:
                    heapq.heappush(droppable, entry(part))
