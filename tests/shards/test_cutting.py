from itertools import chain, combinations, pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bpe_spark.shards.writing.balancing import balanced, is_as_written
from bpe_spark.shards.writing.cutting import cut_evenly
from bpe_spark.shards.writing.drafts import Draft
from bpe_spark.shards.writing.grouping import groups_of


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
    draft, expected = Draft("draft"), []
    for lengths in batches:
        draft.fill_blocks(np.array(lengths), size)
        for length in lengths:
            if not expected or sum(expected[-1]) + length > size:
                expected.append([])
            expected[-1].append(length)
    assert draft.block_sizes == [sum(block) for block in expected]
    assert draft.block_documents == [len(block) for block in expected]


def drafts_of(blocks):
    return [Draft(str(n), sum(own), [1] * len(own), own) for n, own in enumerate(blocks)]


def sizes_of(plans):
    return [sum(blocks.size for blocks in plan) for plan in plans]


@pytest.mark.parametrize(
    ("sizes", "expected", "kept"),
    [([80, 75, 90, 20], [80, 75, 55, 55], 2), ([40, 45], [85], 0), ([30, 99], [30, 99], 2)],
)
def test_only_small_drafts_and_their_neighbours_are_cut_anew(sizes, expected, kept):
    plans = balanced(drafts_of([[1] * size for size in sizes]), 100, 25)
    assert (sizes_of(plans), sum(map(is_as_written, plans))) == (expected, kept)


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.integers(1, 8), min_size=1, max_size=3)
        | st.tuples(st.integers(20, 30)).map(list)
    )
)
def test_balancing_keeps_the_blocks_and_leaves_the_fewest_small_shards(blocks):
    plans, sizes = balanced(drafts_of(blocks), 24, 6), list(chain(*blocks))
    shards = [
        [size for draft, start, stop in plan for size in draft.block_sizes[start:stop]]
        for plan in plans
    ]
    assert list(chain(*shards)) == sizes
    assert all(sum(shard) <= 24 or len(shard) == 1 for shard in shards)
    best = cut_evenly(np.array(sizes, np.int64), 24, 6)
    assert sum(sum(shard) < 6 for shard in shards) == cost(sizes, best, 6)[0]
    assert sum(sizes) > 24 or len(shards) <= 1


@pytest.mark.parametrize(("tokens", "groups"), [(9, 1), (11, 2), (17, 4), (200, 25)])
def test_groups_are_even_and_fill_most_of_a_shard(tokens, groups):
    found = groups_of("g", range(400), [tokens * 2500] * 400, 10**7)
    assert [item for group in found for item in group.items] == list(range(400))
    assert [len(group.items) for group in found] == [400 // groups] * groups
