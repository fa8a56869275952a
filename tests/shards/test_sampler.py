import json
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark import BpeSparkError, ShardSampler
from bpe_spark.shards.sampler import permuted


def global_batches(count, world_size, state=None, items=103):
    samplers = [
        ShardSampler(range(items), global_batch_size=12, rank=rank, world_size=world_size, seed=5)
        for rank in range(world_size)
    ]
    for sampler in samplers if state else ():
        sampler.load_state_dict(json.loads(json.dumps(state)))
    streams = [chain.from_iterable([sampler] * 10) for sampler in samplers]
    batches = [list(chain(*step)) for step in islice(zip(*streams, strict=True), count)]
    return batches, samplers[-1].state_dict()


@given(st.integers(1, 3000), st.text(max_size=3))
def test_an_order_is_a_permutation(size, key):
    assert sorted(permuted(np.arange(size), size, key)) == list(range(size))


def test_an_order_is_even_and_never_changes():
    firsts = np.bincount([permuted(np.arange(1), 10, str(key))[0] for key in range(3000)])
    assert firsts.min() > 240 and firsts.max() < 360
    assert next(iter(ShardSampler(range(1000), 4, seed=1))) == [989, 46, 667, 305]


@pytest.mark.parametrize("stop", [1, 7, 8, 9, 16])
def test_another_world_size_goes_on_with_the_next_global_batch(stop):
    whole, _ = global_batches(20, 1)
    before, state = global_batches(stop, 4)
    assert before + global_batches(20 - stop, 3, state)[0] == whole


def test_epochs_differ_and_repeat_no_item():
    sampler = ShardSampler(range(103), 12)
    first, second = list(sampler), list(sampler)
    assert len(first) == len(sampler) == 8 and len({*chain(*first)}) == len({*chain(*second)}) == 96
    assert first != second and sampler.epoch == 2
    sampler.set_epoch(0)
    assert list(sampler) == first


def test_a_huge_dataset_resumes_at_once():
    sampler = ShardSampler(range(10**15), 8)
    sampler.load_state_dict(sampler.state_dict() | {"position": 10**15 - 8})
    assert len({*chain.from_iterable(sampler)}) == 8


def test_what_cannot_work_is_refused():
    for arguments in [(10, 0, 3), (12, 3, 3), (200, 0, 1)]:
        with pytest.raises(BpeSparkError):
            ShardSampler(range(103), *arguments)
    with pytest.raises(BpeSparkError, match="of 103 items, and this dataset has 104"):
        global_batches(1, 1, global_batches(1, 1)[1], items=104)
