from collections import defaultdict

import numpy as np
import pytest

from bpe_spark.shards.batches import tokens_of
from bpe_spark.shards.shuffle import (
    SORT_WEIGHT,
    Bucket,
    deal,
    shuffle_keys,
    sorted_ranges,
)
from tests.shards.building import make_batch


def shuffled(count, seed, buckets, step):
    batch, messages = make_batch([1] * count, key=shuffle_keys(0, count, seed)), defaultdict(list)
    width = -(-(2**64) // buckets)
    for start in reversed(range(0, count, step)):
        for bucket, message in deal([batch[start : start + step]], buckets, width):
            messages[bucket].append(message)

    def received(number):
        bucket = Bucket("train", number, width, 3 * SORT_WEIGHT)
        with sorted_ranges(bucket, messages[number]) as (ranges, tokens):
            by_range = [
                [t for batch in items for t in tokens_of(batch).tolist()] for items in ranges
            ]
        assert list(map(len, by_range)) == tokens
        return [token for items in by_range for token in items]

    return list(map(received, range(buckets)))


def test_keys_are_splitmix64():
    assert shuffle_keys(0, 2, seed=0).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize(("buckets", "step"), [(1, 7), (3, 500), (900, 100)])
def test_the_order_depends_on_the_seed_alone(buckets, step):
    order = [token for bucket in shuffled(500, 5, buckets, step) for token in bucket]
    assert order == np.argsort(shuffle_keys(0, 500, 5)).tolist()
    assert order != shuffled(500, 6, 1, 500)[0]


def test_buckets_are_even_and_documents_travel_far():
    buckets = shuffled(40_000, 1, 8, 10_000)
    assert all(4700 < len(bucket) < 5300 for bucket in buckets)
    order = np.concatenate(buckets)
    assert abs(np.corrcoef(order, np.arange(len(order)))[0, 1]) < 0.02
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.02
