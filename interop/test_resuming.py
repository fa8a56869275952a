"""A loop that is stopped at any step and resumed trains on the batches of one that never stops."""

import copy
import multiprocessing
from itertools import chain, islice

import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from bpe_spark import BpeSparkError, ShardSampler

BATCH, EPOCHS = 4, 3
LOADERS = [
    (7, {"num_workers": 0}),
    (7, {"num_workers": 2}),
    (7, {"num_workers": 2, "persistent_workers": True}),
    (3, {"num_workers": 4}),  # which prefetch a whole epoch at once
]
each_loader = pytest.mark.parametrize(("steps", "options"), LOADERS, ids=str)
each_loop = pytest.mark.parametrize("sets_epoch", [True, False], ids=["set_epoch", "bare"])


def make(kind, steps, options):
    items = range(steps * BATCH + 1)
    return kind(items, batch_sampler=ShardSampler(items, BATCH), collate_fn=list, **options)


def epochs_of(steps):
    sampler = make(DataLoader, steps, {}).batch_sampler
    return [list(sampler) for _ in range(EPOCHS)]


def train(loader, first_epoch, sets_epoch, save=lambda epoch, step: None):
    """`save` is told the epoch that the loop would start with, and the steps so far."""
    trained = []
    for epoch in range(first_epoch, EPOCHS):
        if sets_epoch:
            loader.batch_sampler.set_epoch(epoch)
        for batch in loader:
            trained.append(batch)
            save(epoch, len(trained))
        save(epoch + 1, len(trained))
    return trained


def checkpoints_of(loader, sets_epoch):
    saved = []

    def save(epoch, step):
        saved.append((epoch, step, copy.deepcopy(loader.state_dict())))

    return train(loader, 0, sets_epoch, save), saved


@each_loop
@pytest.mark.parametrize(
    ("steps", "options"),
    [*LOADERS, (7, {"num_workers": 2, "snapshot_every_n_steps": 3})],
    ids=str,
)
def test_a_stateful_loader_resumes_from_every_step_and_after_every_loop(steps, options, sets_epoch):
    whole, saved = checkpoints_of(make(StatefulDataLoader, steps, options), sets_epoch)
    assert whole == list(chain(*epochs_of(steps)))
    for epoch, step, state in saved[: 2 * steps + 2]:
        loader = make(StatefulDataLoader, steps, options)
        loader.load_state_dict(state)
        assert train(loader, epoch, sets_epoch) == whole[step:], (epoch, step)


@each_loader
def test_a_loop_may_work_out_its_epoch_from_the_step(steps, options):
    whole, saved = checkpoints_of(make(StatefulDataLoader, steps, options), True)
    for _, step, state in saved[steps - 2 : steps + 2]:
        loader = make(StatefulDataLoader, steps, options)
        loader.load_state_dict(state)
        assert train(loader, step // steps, True) == whole[step:]


@each_loop
@each_loader
def test_a_plain_loader_resumes_from_every_step_number(steps, options, sets_epoch):
    whole = train(make(DataLoader, steps, options), 0, sets_epoch)
    assert whole == list(chain(*epochs_of(steps)))
    for step in range(2 * steps + 1):
        loader = make(DataLoader, steps, options)
        loader.batch_sampler.set_step(step)
        assert train(loader, loader.batch_sampler.epoch, sets_epoch) == whole[step:], step


@each_loop
@each_loader
def test_a_plain_loader_resumes_from_the_samplers_state(steps, options, sets_epoch):
    def run(state=None):
        loader, states = make(DataLoader, steps, options), []
        sampler = loader.batch_sampler
        if state:
            sampler.load_state_dict(state)

        def save(_, step):
            states.append((step, sampler.state_dict()))

        return train(loader, sampler.epoch, sets_epoch, save), states

    whole, states = run()
    assert whole == list(chain(*epochs_of(steps)))
    for step, state in states[: steps + 3]:
        rest, later = run(state)
        assert rest == whole[step:], step
        assert later[-2] == (len(rest), states[-2][1])


def test_a_state_after_a_break_is_exact_and_keeps_no_worker_alive():
    before = set(multiprocessing.active_children())
    loader, resumed = (make(DataLoader, 7, {"num_workers": 2}) for _ in range(2))
    first = list(islice(loader, 2))
    assert set(multiprocessing.active_children()) <= before
    resumed.batch_sampler.load_state_dict(loader.batch_sampler.state_dict())
    assert first + list(resumed) == epochs_of(7)[0]


def test_a_state_that_cannot_be_exact_is_refused():
    sampler = ShardSampler(range(40), BATCH)
    for options in {"batch_sampler": sampler, "in_order": False}, {"batch_sampler": chain(sampler)}:
        next(iter(DataLoader(range(40), num_workers=1, **options)))
        with pytest.raises(BpeSparkError, match="set_step"):
            sampler.state_dict()


@each_loader
@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_a_peek_costs_no_batch(kind, steps, options):
    loader, epochs = make(kind, steps, options), epochs_of(steps)
    assert next(iter(loader)) == epochs[0][0]
    assert train(loader, 0, True) == list(chain(*epochs))
    loader = make(kind, steps, options)
    next(iter(loader))
    assert list(loader) == epochs[steps <= 2 * loader.num_workers]


@each_loop
@each_loader
def test_a_checkpoint_before_the_first_step(steps, options, sets_epoch):
    first, second = (make(StatefulDataLoader, steps, options) for _ in range(2))
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    whole = list(chain(*epochs_of(steps)))
    assert train(first, 0, sets_epoch) == train(second, 0, sets_epoch) == whole
