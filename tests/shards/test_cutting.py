from itertools import combinations, pairwise

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bpe_spark.shards.ordering.cutting import cut_evenly
from bpe_spark.shards.parts import Part


def shard_sizes(sizes, cuts):
    return [sum(sizes[start:stop]) for start, stop in pairwise(cuts)]


def fits(sizes, cuts, capacity):
    return all(b - a == 1 or sum(sizes[a:b]) <= capacity for a, b in pairwise(cuts))


def cost(sizes, cuts, minimum):
    return sum(size < minimum for size in shard_sizes(sizes, cuts)), len(cuts)


@settings(max_examples=400)
@given(st.lists(st.integers(1, 6) | st.integers(1, 26), min_size=1, max_size=9), st.integers(1, 24))
@example([3, 3, 17, 2, 2, 17, 1], 20)
def test_no_other_cut_has_fewer_small_shards_or_fewer_shards(sizes, capacity):
    minimum, count = -(-capacity // 4), len(sizes)
    cuts = cut_evenly(np.array(sizes), capacity, minimum)
    every = [[0, *inner, count] for n in range(count) for inner in combinations(range(1, count), n)]
    allowed = [other for other in every if fits(sizes, other, capacity)]
    assert cuts in allowed
    assert cost(sizes, cuts, minimum) == min(cost(sizes, other, minimum) for other in allowed)


def test_shards_are_equal_rather_than_full_with_a_remainder():
    sizes = [1] * 1001
    assert set(shard_sizes(sizes, cut_evenly(np.array(sizes), 100, 25))) == {91}


def test_no_blocks_make_no_shard():
    assert cut_evenly(np.array([], np.int64), 100, 25) == [0]


@given(st.lists(st.lists(st.integers(1, 12), min_size=1), max_size=5), st.integers(0, 20))
def test_blocks_are_greedy_runs_whatever_the_batches(batches, size):
    part, expected = Part("part"), []
    for lengths in batches:
        part.extend_blocks(np.array(lengths), size)
        for length in lengths:
            if not expected or sum(expected[-1]) + length > size:
                expected.append([])
            expected[-1].append(length)
    assert part.block_tokens == [sum(block) for block in expected]
    assert part.block_documents == [len(block) for block in expected]
