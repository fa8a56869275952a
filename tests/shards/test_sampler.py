import copy
import json
from itertools import chain, islice
from pathlib import Path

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


def new_sampler(state=None):
    sampler = ShardSampler(range(103), 12, seed=5)
    if state:
        sampler.load_state_dict(state)
    return sampler


def train(sampler, first_epoch, sets_epoch):
    """Its batches to the end of epoch 2."""
    for epoch in range(first_epoch, 3):
        if sets_epoch:
            sampler.set_epoch(epoch)
        yield from sampler


WHOLE = list(train(new_sampler(), 0, False))


@pytest.mark.parametrize("sets_epoch", [True, False])
def test_a_pass_that_was_left_starts_again_from_the_top(sets_epoch):
    sampler = new_sampler()
    assert list(islice(sampler, 7)) == WHOLE[:7]
    iter(sampler)
    assert sampler.state_dict() == new_sampler().state_dict()
    assert list(train(sampler, 0, sets_epoch)) == WHOLE


def test_a_loop_that_counts_its_steps_gets_a_new_order_each_time():
    sampler = new_sampler()
    assert [batch for _ in range(3) for batch in islice(sampler, len(sampler))] == WHOLE


def test_an_epoch_that_was_named_once_is_followed_by_the_next():
    sampler = new_sampler()
    sampler.set_epoch(1)
    assert list(train(sampler, 1, False)) == WHOLE[8:]


@pytest.mark.parametrize("sets_epoch", [True, False])
@pytest.mark.parametrize("step", range(1, 18))
def test_a_state_or_a_step_number_resumes_exactly(step, sets_epoch):
    stopped, by_step = new_sampler(), new_sampler()
    list(islice(train(stopped, 0, sets_epoch), step))
    resumed = new_sampler(stopped.state_dict())
    iter(resumed)  # loaders make one that they never use
    assert list(train(resumed, (step - 1) // 8, sets_epoch)) == WHOLE[step:]
    for epoch in {step // 8, (step - sets_epoch) // 8}:
        by_step.set_step(step)
        assert list(train(by_step, epoch, sets_epoch)) == WHOLE[step:]


@pytest.mark.parametrize("place", [{"epoch": 0, "position": 96}, {"epoch": 1, "position": 0}])
def test_a_state_at_an_epochs_end_may_come_after_set_epoch(place):
    for epoch, expected in [(0, []), (1, WHOLE[8:16])]:
        sampler = new_sampler()
        sampler.set_epoch(epoch)
        sampler.load_state_dict(sampler.state_dict() | place)
        assert list(sampler) == expected


@pytest.mark.parametrize("sets_epoch", [True, False])
@pytest.mark.parametrize("prefetched", [4, 16])
def test_a_pass_that_is_prefetched_and_dropped_costs_nothing(prefetched, sets_epoch):
    """StatefulDataLoader does so with a state from after an epoch's loop."""
    sampler = new_sampler()
    if sets_epoch:
        sampler.set_epoch(1)
    sampler.load_state_dict(new_sampler().state_dict() | {"position": 96})
    list(islice(sampler, prefetched))
    assert list(train(sampler, 1, False)) == WHOLE[8:]


def test_a_state_of_release_0_2_goes_on_as_it_did():
    stored = json.loads((Path(__file__).parents[1] / "stored/v2/sampler.json").read_text())
    sampler = ShardSampler(range(103), 12)
    sampler.load_state_dict(stored["state"])
    assert [list(sampler), list(sampler)] == stored["passes"]


LOADER = """
class Loader:
    def __init__(self, sampler):
        self._index_sampler, self._num_yielded, self.batches = sampler, 0, iter(sampler)

    def _try_put_index(self):
        return next(self.batches, None)
"""


@pytest.mark.parametrize("step", [0, 5, 8])
def test_a_state_does_not_count_what_a_loader_has_fetched_ahead(step):
    """`make interop` does the same with PyTorch's own loader."""
    exec(LOADER, module := {"__name__": "torch.utils.data.dataloader"})
    loader = module["Loader"](sampler := new_sampler())
    for _ in range(step + 4):
        loader._try_put_index()
    loader._num_yielded = step
    for state in sampler.state_dict(), copy.deepcopy(sampler).state_dict():
        resumed = new_sampler(state)
        assert list(train(resumed, resumed.epoch, True)) == WHOLE[step:]
    loader._in_order = False
    with pytest.raises(BpeSparkError, match="resume with set_step"):
        sampler.state_dict()


def test_a_huge_dataset_resumes_at_once():
    sampler = ShardSampler(range(10**15), 8)
    sampler.load_state_dict(sampler.state_dict() | {"position": 10**15 - 8})
    assert len({*chain.from_iterable(sampler)}) == 8


def test_what_cannot_work_is_refused():
    for arguments in [(10, 0, 3), (12, 3, 3), (200, 0, 1)]:
        with pytest.raises(BpeSparkError):
            ShardSampler(range(103), *arguments)
    with pytest.raises(BpeSparkError, match="step is -1"):
        new_sampler().set_step(-1)
    with pytest.raises(BpeSparkError, match="of 103 items, and this dataset has 104"):
        global_batches(1, 1, global_batches(1, 1)[1], items=104)
