"""BPE's loop in plain Python. It defines what the kernels do, and shows each step.

>>> ranks, made = {("l", "o"): 0, ("lo", "w"): 1}, {("l", "o"): "lo", ("lo", "w"): "low"}
>>> symbols = list("slow")
>>> list(merge_steps(symbols, ranks, made)), symbols
([(0, 1, ('l', 'o')), (1, 1, ('lo', 'w'))], ['s', 'low'])
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise, repeat
from typing import TypeVar

Symbol = TypeVar("Symbol")
NO_DROPS = repeat(False)


def merge_steps(
    symbols: list[Symbol],
    ranks: Mapping[tuple[Symbol, Symbol], int],
    made: Mapping[tuple[Symbol, Symbol], Symbol],
    drops: Iterator[bool] = NO_DROPS,
) -> Iterator[tuple[int, int, tuple[Symbol, Symbol]]]:
    """Merge the pair of lowest rank in place, the leftmost first, until no merge is left.

    After each merge, yield its rank, the place of its left symbol, and the pair.
    For dropout, `drops` says of each pair in that order whether to pass it over.
    """
    while True:
        ranked = [(ranks[pair], at) for at, pair in enumerate(pairwise(symbols)) if pair in ranks]
        for rank, place in sorted(ranked):
            if not next(drops):
                pair = symbols[place], symbols[place + 1]
                symbols[place : place + 2] = [made[pair]]
                yield rank, place, pair
                break
        else:
            return


def merged(
    symbols: list[Symbol],
    ranks: Mapping[tuple[Symbol, Symbol], int],
    made: Mapping[tuple[Symbol, Symbol], Symbol],
    drops: Iterator[bool] = NO_DROPS,
) -> list[Symbol]:
    """Return the symbols once no merge is left."""
    for _ in merge_steps(symbols, ranks, made, drops):
        pass
    return symbols
