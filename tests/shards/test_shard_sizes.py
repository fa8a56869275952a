from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_spark.shards.writing.plan import balanced, groups_of, is_as_written
from bpe_spark.shards.writing.staged import StagedShard


@given(st.lists(st.lists(st.integers(1, 12), min_size=1), max_size=5), st.integers(0, 20))
def test_blocks_are_greedy_runs_whatever_the_batches(batches, size):
    staged_shard, expected = StagedShard("staged"), []
    for lengths in batches:
        staged_shard.fill_blocks(np.array(lengths), size)
        for length in lengths:
            if not expected or sum(expected[-1]) + length > size:
                expected.append([])
            expected[-1].append(length)
    assert staged_shard.block_sizes == [sum(block) for block in expected]
    assert staged_shard.block_documents == [len(block) for block in expected]


def staged_shards_of(blocks):
    return [
        StagedShard(str(n), sum(sizes), [1] * len(sizes), sizes) for n, sizes in enumerate(blocks)
    ]


def sizes_of(plans):
    return [sum(blocks.size for blocks in plan) for plan in plans]


@pytest.mark.parametrize(
    ("sizes", "expected", "kept"),
    [([80, 75, 90, 20], [80, 75, 55, 55], 2), ([40, 45], [85], 0), ([30, 99], [30, 99], 2)],
)
def test_only_small_drafts_and_their_neighbours_are_cut_anew(sizes, expected, kept):
    plans = balanced(staged_shards_of([[1] * size for size in sizes]), 100, 25)
    assert (sizes_of(plans), sum(map(is_as_written, plans))) == (expected, kept)


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.integers(1, 8), min_size=1, max_size=3)
        | st.tuples(st.integers(20, 30)).map(list)
    )
)
def test_balancing_keeps_the_blocks_and_leaves_a_small_shard_only_beside_a_long_document(blocks):
    plans, sizes = balanced(staged_shards_of(blocks), 24, 6), list(chain(*blocks))
    shards = [
        [
            size
            for staged_shard, start, stop in plan
            for size in staged_shard.block_sizes[start:stop]
        ]
        for plan in plans
    ]
    assert list(chain(*shards)) == sizes
    assert all(sum(shard) <= 24 or len(shard) == 1 for shard in shards)
    assert all(sum(shard) >= 6 for shard in shards) or len(shards) == 1 or max(sizes) > 8
    assert sum(sizes) > 24 or len(shards) <= 1


@pytest.mark.parametrize(("tokens", "groups"), [(9, 1), (11, 2), (17, 4), (200, 25)])
def test_groups_are_even_and_fill_most_of_a_shard(tokens, groups):
    planned = groups_of("g", range(400), [tokens * 2500] * 400, 10**7)
    assert [item for group in planned for item in group.items] == list(range(400))
    assert [len(group.items) for group in planned] == [400 // groups] * groups
