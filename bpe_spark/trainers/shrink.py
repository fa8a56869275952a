"""Choose which of a BPE's tokens stay.

Wherever a token comes out, the same merges have made it: those that its own text goes through,
since none crossed its ends. So each token has one set of *parts*, however many merges list it, and
keeping the parts of every token that is used keeps every cut.

A token that no other needs can go. Its parts then stand in its place, and take over its count.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile

from bpe_spark.tokenizer.editing import Editable
from bpe_spark.tokenizer.models.merging import merge_steps


def essential_ids(model: Editable) -> set[int]:
    """Bytes and added tokens. Of SentencePiece's kind, also its markers and its runs of spaces."""
    ids = {token.id for token in model.added_tokens}
    ids |= {id_ for token, id_ in model.ids.items() if len(token) == 1}
    if model.byte_fallback:
        ids |= {id_ for id_ in ids_in_use(model) if not model.tokens[id_].strip(b" ")}
    return ids


def ids_in_use(model: Editable) -> list[int]:
    return [id_ for id_, name in enumerate(model.names) if name]


def parts_of_tokens(model: Editable) -> dict[int, Sequence[int]]:
    """The two tokens that each is last merged from, or all that its merges stop short at."""
    ranks = dict(zip(model.merges, model.ranks, strict=True))
    made = dict(zip(model.merges, model.merged_ids, strict=True))
    listings = Counter(model.merged_ids)
    parts: dict[int, Sequence[int]] = {n: pair for pair, n in made.items() if listings[n] == 1}
    for token, id_ in model.ids.items():
        if id_ in parts or len(token) == 1:
            continue
        symbols = parts[id_] = model.symbols_of(token)
        if symbols == [id_]:  # a character
            parts[id_] = [model.first_byte_id + byte for byte in token]
        elif (steps := list(merge_steps(symbols, ranks, made))) and len(symbols) == 1:
            _, _, parts[id_] = steps[-1]
    return parts


class Shrinking:
    def __init__(self, model: Editable, pinned: set[int]) -> None:
        """`pinned` IDs stay, besides the essential ones."""
        self._ids, self._parts = ids_in_use(model), parts_of_tokens(model)
        self._pinned = pinned | essential_ids(model)

    @property
    def sizes(self) -> range:
        """Those that it can be shrunk to."""
        needed, waiting = set[int](), list(self._pinned.intersection(self._ids))
        while waiting:
            if (id_ := waiting.pop()) not in needed:
                needed.add(id_)
                waiting += self._parts.get(id_, ())
        return range(len(needed), len(self._ids) + 1)

    def kept(self, counts: Sequence[int], size: int | None) -> list[int]:
        """The IDs of that many tokens. With no size, of all that have a count, and their parts."""
        drops = self._drops(list(counts))
        if size is None:
            drops = takewhile(lambda drop: drop[0] == 0, drops)
        else:
            drops = islice(drops, len(self._ids) - size)
        dropped = {id_ for _, id_ in drops}
        return [id_ for id_ in self._ids if id_ not in dropped]

    def _drops(self, counts: list[int]) -> Iterator[tuple[int, int]]:
        """Each one's cost in added tokens, and its ID: the cheapest first, then the highest ID."""

        def entry(id_: int) -> tuple[int, int]:
            return counts[id_] * max(len(self._parts[id_]) - 1, 1), -id_

        users = Counter(chain(self._pinned, *self._parts.values()))
        free = [entry(id_) for id_ in self._parts if not users[id_]]
        heapq.heapify(free)
        while free:
            cost, negated = heapq.heappop(free)
            yield cost, (id_ := -negated)
            for part in self._parts[id_]:
                counts[part] += counts[id_]
                users[part] -= 1
                if not users[part]:
                    heapq.heappush(free, entry(part))
