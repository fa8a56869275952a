"""Sum and search the ways to cut words into tokens. See `match_kernels` for the words' layout.

Tokens are numbered from 1. Those that start at a cell form a chain, longest first, that ends in 0.

A place's *mass* is the probability of the rest of its word, over all cuts. It soon falls below
what a float holds, so it is kept as `masses[place] * 2 ** (-256 * scales[place])`. Only +, * and /
touch floats, in a fixed order, and these give the same bits on every processor.

An occurrence's probability is rounded to SHARE_BITS bits before the word's count multiplies it, and
the products are summed exactly, as `sums[2 * token] + (sums[2 * token + 1] << LOW_BITS)`. So
neither the words' order nor how a count is split over rows can change a total.
"""

from typing import NamedTuple

from bpe_spark.arrays import I32, I64, Array
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel

SHARE_BITS, LOW_BITS = 30, 31
LOW_MASK = (1 << LOW_BITS) - 1
_WHOLE_SHARE = float(1 << SHARE_BITS)
_SCALE_UP, _SCALE_DOWN = 2.0**256, 2.0**-256
_NO_PATH = -(1 << 62)


class Chains(NamedTuple):
    """Linked lists of the tokens that start at a cell, longest first."""

    heads: I32  # by node: the longest token among its prefixes, itself included
    shorter: I32  # by token: the next in its chain
    lengths: I32  # by token


class Places(NamedTuple):
    """Scratch arrays for one word, indexed by the distance from the gap before it."""

    masses: Array
    scales: I64
    flows: Array  # the probability of a cut here, times _WHOLE_SHARE


@inline
def _rescaled(mass: float, steps: int) -> float:
    """Move a mass down by this many scales. After two, it is too small to change any sum."""
    if steps == 0:
        return mass
    return mass * (_SCALE_UP if steps < 0 else _SCALE_DOWN if steps == 1 else 0.0)


@inline
def _sum_mass(chains: Chains, chances: Array, token: int, places: Places, place: int) -> None:
    """Set the mass of a place from the tokens that start there."""
    masses, scales, _ = places
    mass, scale = 0.0, get(scales, place + 1)
    while token:
        end = place + get(chains.lengths, token)
        if get(scales, end) < scale:
            mass, scale = _rescaled(mass, scale - get(scales, end)), get(scales, end)
        mass += _rescaled(chances[token] * masses[end], get(scales, end) - scale)
        token = get(chains.shorter, token)
    if mass < _SCALE_DOWN:
        mass, scale = mass * _SCALE_UP, scale + 1
    masses[place] = mass
    put(scales, place, scale)


@inline
def _add_share(sums: I64, token: int, share: int, count: int) -> None:
    low = get(sums, 2 * token) + share * (count & LOW_MASK)
    carried = share * (count >> LOW_BITS) + (low >> LOW_BITS)
    put(sums, 2 * token, low & LOW_MASK)
    put(sums, 2 * token + 1, get(sums, 2 * token + 1) + carried)


@inline
def _pass_flow(
    chains: Chains, chances: Array, token: int, places: Places, place: int, count: int, sums: I64
) -> None:
    """Share out the flow at a place among the tokens that start there."""
    masses, scales, flows = places
    flow_per_mass = flows[place] / masses[place]
    while token:
        end = place + get(chains.lengths, token)
        mass = _rescaled(chances[token] * masses[end], get(scales, end) - get(scales, place))
        flows[end] += mass * flow_per_mass
        _add_share(sums, token, int(mass * flow_per_mass + 0.5), count)
        token = get(chains.shorter, token)


@kernel
def add_expected_counts(
    longest: I32, ends: I64, counts: I64, chains: Chains, chances: Array, places: Places, sums: I64
) -> None:
    """Add each token's expected occurrences to `sums`, by a backward and a forward pass."""
    start = 0
    for row in range(len(ends)):
        size = get(ends, row) - start
        for place in range(size, 0, -1):
            token = get(chains.heads, get(longest, start + place))
            places.flows[place] = 0.0
            if token:
                _sum_mass(chains, chances, token, places, place)
            else:
                places.masses[place], places.scales[place] = 1.0, 0
        for place in range(size):
            token = get(chains.heads, get(longest, start + place))
            if token:
                _pass_flow(chains, chances, token, places, place, get(counts, row), sums)
            else:
                places.flows[place + 1] = _WHOLE_SHARE
        start += size


@inline
def _best_token(chains: Chains, scores: I64, token: int, best: I64, place: int) -> int:
    chosen, most = 0, _NO_PATH
    while token:
        score = get(scores, token) + get(best, place + get(chains.lengths, token))
        if score > most:
            chosen, most = token, score
        token = get(chains.shorter, token)
    put(best, place, most)
    return chosen


@kernel
def find_stand_ins(
    longest: I32, ends: I64, chains: Chains, scores: I64, best: I64, cut: I32
) -> None:
    """Find the likeliest cut into other tokens of each word, which is a token itself.

    Each part is written into `cut` at its first cell.
    """
    start = 1
    for end in ends:
        put(best, end - start, 0)
        for cell in range(end - 1, start - 1, -1):
            token = get(chains.heads, get(longest, cell))
            if cell == start:
                token = get(chains.shorter, token)
            put(cut, cell, _best_token(chains, scores, token, best, cell - start))
        next_token = start
        for cell in range(start, end):
            if cell == next_token:
                next_token += get(chains.lengths, get(cut, cell))
            else:
                put(cut, cell, 0)
        start = end + 1
