"""Keep WordPiece's pair counts on the driver, and find the pair with the highest score.

`pairs` has a record for each: the pair, its count, and a link in each of two lists, those of the
pairs with the same left token and with the same right token. A walk unlinks pairs that have become
too rare.

A score rises only when one of its two tokens takes part in a merge. Just then that token's lists
are scored again, and it *nominates* its best pair. So every pair scores at most what one of its
tokens has nominated. A tournament tree holds the tokens by nomination, and its winner is the true
one if it was scored since the last merge.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpe_spark.arrays import I32, I64
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel, subroutine
from bpe_spark.trainers.bpe.neighbours import LEFT, RIGHT, RIGHT_BITS, pair_of, sum_slices

PAIR, COUNT, LINKS, RECORD = 0, 1, 2, 4  # the cells of a record
NONE = -1
# The cells of `registers`.
USED, ALL_TOKENS, VERSION, MIN_COUNT, MAX_SPAN, BY_RATIO, REGISTERS = range(7)


class ScoreArrays(NamedTuple):
    """All the state of a `LikelihoodTable`, as kernels take it."""

    pairs: I64
    heads: I64  # by 2 * token + the side that it stands on
    token_counts: I64
    nominees: I64  # by token: a record, or NONE
    scores: NDArray[np.float64]  # of the nominees, when they were last scored
    versions: I64  # when that was
    tree: I32
    registers: I64
    spans: I64
    sums: I64
    touched: I32


@inline
def _score(state: ScoreArrays, pair: int, count: int) -> float:
    """Score a pair by the same steps as `reference.score`, so that both round alike."""
    counts = state.token_counts
    ratio = count / (float(get(counts, pair >> 32)) * float(get(counts, pair & RIGHT_BITS)))
    if get(state.registers, BY_RATIO):
        return ratio
    return count * math.log(ratio * get(state.registers, ALL_TOKENS))


@inline
def _beats(state: ScoreArrays, record: int, score: float, other: int, other_score: float) -> bool:
    if record == NONE or other == NONE:
        return record != NONE
    if score != other_score:
        return score > other_score
    return get(state.pairs, record + PAIR) < get(state.pairs, other + PAIR)


@inline
def _play_off(state: ScoreArrays, token: int) -> None:
    """Update the tournament tree on the way from this token's leaf to the root."""
    nominees, scores, node = state.nominees, state.scores, len(state.nominees) + token
    while node > 1:
        rival = get(state.tree, node ^ 1)
        if _beats(state, get(nominees, rival), scores[rival], get(nominees, token), scores[token]):
            token = rival
        node >>= 1
        put(state.tree, node, token)


@subroutine
def _nominate(state: ScoreArrays, token: int) -> None:
    """Score all of a token's pairs, and enter the best in the tournament."""
    pairs, best, best_score = state.pairs, NONE, 0.0
    for side in range(2):
        before, record = NONE, get(state.heads, 2 * token + side)
        while record != NONE:
            count, after = get(pairs, record + COUNT), get(pairs, record + LINKS + side)
            if count >= get(state.registers, MIN_COUNT):
                before, score = record, _score(state, get(pairs, record + PAIR), count)
                if _beats(state, record, score, best, best_score):
                    best, best_score = record, score
            elif before == NONE:
                put(state.heads, 2 * token + side, after)
            else:
                put(pairs, before + LINKS + side, after)
            record = after
    put(state.nominees, token, best)
    state.scores[token] = best_score
    put(state.versions, token, get(state.registers, VERSION))
    _play_off(state, token)


@kernel
def nominate_all(state: ScoreArrays, tokens: int) -> None:
    for token in range(tokens):
        _nominate(state, token)


@kernel
def winner(state: ScoreArrays) -> int:
    """Return the record of the pair with the highest score, or NONE."""
    token = get(state.tree, 1)
    while get(state.nominees, token) != NONE:
        if get(state.versions, token) == get(state.registers, VERSION):
            break
        _nominate(state, token)
        token = get(state.tree, 1)
    return get(state.nominees, token)


@inline
def _link(state: ScoreArrays, record: int, token: int, side: int) -> None:
    put(state.pairs, record + LINKS + side, get(state.heads, 2 * token + side))
    put(state.heads, 2 * token + side, record)


@subroutine
def _insert_owned(state: ScoreArrays, token: int, keys: int) -> None:
    for index in range(keys):
        key = get(state.touched, index)
        count = get(state.sums, key)
        put(state.sums, key, 0)
        left, right = pair_of(token, key)
        fits = get(state.spans, left) + get(state.spans, right) <= get(state.registers, MAX_SPAN)
        if fits and count >= get(state.registers, MIN_COUNT):
            record = get(state.registers, USED)
            put(state.registers, USED, record + RECORD)
            put(state.pairs, record + PAIR, left << 32 | right)
            put(state.pairs, record + COUNT, count)
            _link(state, record, left, LEFT)
            _link(state, record, right, RIGHT)


@kernel
def insert_counted(
    state: ScoreArrays, cuts: I64, weights: I64, keys: I32, first: int, row: int
) -> None:
    for at in range(row - 1):
        touched = sum_slices(state.sums, state.touched, cuts, weights, keys, at, row)
        _insert_owned(state, first + at, touched)


@inline
def _subtract_displaced(state: ScoreArrays, token: int, left: int, right: int) -> None:
    pairs, record = state.pairs, get(state.heads, 2 * left + RIGHT)
    while record != NONE:
        weight = get(state.sums, 2 * (get(pairs, record + PAIR) >> 32) + LEFT)
        put(pairs, record + COUNT, get(pairs, record + COUNT) - weight)
        record = get(pairs, record + LINKS + RIGHT)
    record = get(state.heads, 2 * right + LEFT)
    while record != NONE:
        neighbour = get(pairs, record + PAIR) & RIGHT_BITS
        weight = get(state.sums, 2 * neighbour + RIGHT)
        if neighbour == left:
            weight += get(state.sums, 2 * token + RIGHT)
        put(pairs, record + COUNT, get(pairs, record + COUNT) - weight)
        record = get(pairs, record + LINKS + LEFT)


@kernel
def absorb_merge(
    state: ScoreArrays, cuts: I64, weights: I64, keys: I32, record: int, token: int
) -> None:
    """Take in the neighbour counts of the token that the pair in `record` has just made."""
    pair, made = get(state.pairs, record + PAIR), get(state.pairs, record + COUNT)
    left, right, counts = pair >> 32, pair & RIGHT_BITS, state.token_counts
    touched = sum_slices(state.sums, state.touched, cuts, weights, keys, 0, 2)
    if left == right:  # in a run, the pairs that were not merged now follow a merged one
        made -= get(state.sums, 2 * token + RIGHT) + get(state.sums, 2 * left + RIGHT)
    put(counts, left, get(counts, left) - made)
    put(counts, right, get(counts, right) - made)
    put(counts, token, made)
    put(state.registers, ALL_TOKENS, get(state.registers, ALL_TOKENS) - made)
    put(state.registers, VERSION, get(state.registers, VERSION) + 1)
    put(state.spans, token, get(state.spans, left) + get(state.spans, right))
    _subtract_displaced(state, token, left, right)
    put(state.pairs, record + COUNT, 0)
    _insert_owned(state, token, touched)
    _nominate(state, left)
    _nominate(state, right)
    _nominate(state, token)
