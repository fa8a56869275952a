"""Give a training loop batches of indices, in an order that resumes with any number of ranks.

An epoch's order is that of a mix, or a seeded permutation that is computed position by position,
so nothing is stored.
"""

import copy
import hashlib
import inspect
import zlib
from collections.abc import Iterator, Mapping, Sized
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from bpe_spark.arrays import I64, mix_bits
from bpe_spark.errors import BpeSparkError, too_new

# torchdata's loader, which keeps a state for each batch itself, fetches in another module.
_FETCHING_FUNCTION = ("torch.utils.data.dataloader", "_try_put_index")


class Prefetcher(NamedTuple):
    """A `DataLoader` with workers, which fetches from its sampler ahead of the training loop.

    PyTorch has no way to tell a sampler how far ahead it is. So this finds the loader's iterator on
    the call stack, and reads its private counter.
    """

    fields: dict[str, Any]  # the iterator's: to hold the iterator would keep its workers alive

    @classmethod
    def of_caller(cls) -> Self | None:
        """Find the loader that is fetching a batch now, if it has workers."""
        frame = inspect.currentframe()
        while (
            frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != _FETCHING_FUNCTION
        ):
            frame = frame.f_back
        return cls(vars(frame.f_locals["self"])) if frame else None

    def handed_out(self, sampler: object) -> int | None:
        """Count the batches that the loop got in this pass, or None if they may be out of order."""
        is_direct = self.fields.get("_index_sampler") is sampler
        is_exact = is_direct and self.fields.get("_in_order", True)
        return self.fields.get("_num_yielded") if is_exact else None


_VERSION, _ROUNDS = 2, 8  # a state with no stages keeps version 1, which older releases read
_STAGE_KEYS = {"reshuffle", "sequence_length", "global_batch_size", "landmark"}
_LANDMARK_BITS = 8


class _Place(NamedTuple):
    epoch: int
    position: int = 0  # how many items of the epoch's order come before it


class ShardSampler:
    """A `batch_sampler` for PyTorch's `DataLoader`. It needs no torch itself.

    A pass starts its epoch from the top, unless it is the first since `load_state_dict` or
    `set_step`. The pass after a complete one is the next epoch. The ranks' batches, joined in
    order, are the same global batch for any world size. An epoch has whole global batches only,
    and the few items that it leaves out are others each time.

    A mix is shuffled already, and has its shares all along, so the first epoch reads it in order.
    Later epochs shuffle each stage on its own. Any other dataset is shuffled as a whole.

    Args:
        reader: A `ShardReader`, or any other dataset with a length.
        global_batch_size: The items in one step of all ranks together.
        rank: This process's number, from 0.
        world_size: The number of ranks. It must divide `global_batch_size`.
        seed: The seed of the order. Give every rank the same.
        reshuffle: Shuffle each stage of a mix in the first epoch too. A stage can then not be cut.
    """

    def __init__(
        self,
        reader: Sized,
        global_batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
        reshuffle: bool = False,
    ) -> None:
        self._stage_ends: list[int] = getattr(reader, "stage_ends", [])
        self._items = self._stage_ends[-1] if self._stage_ends else len(reader)
        self._global_batch_size = global_batch_size
        # A copy, so that looking back does not make the loop's reader keep old shards open.
        self._reader: Any = copy.copy(reader) if self._stage_ends else None
        self._landmarks: dict[int, int] = {}  # the last one, by its position
        if not 0 <= rank < world_size:
            raise BpeSparkError(f"rank is {rank}. It must be from 0 to world_size - 1.")
        if global_batch_size < 1 or global_batch_size % world_size:
            raise BpeSparkError(
                f"global_batch_size is {global_batch_size}. "
                f"Give a multiple of world_size, {world_size}."
            )
        if global_batch_size > self._items:
            raise BpeSparkError(
                f"global_batch_size is {global_batch_size:,}, and there are only {self._items:,} "
                "items. Lower it."
            )
        self._rank_offsets = np.arange(global_batch_size).reshape(world_size, -1)[rank]
        self.seed, self._reshuffle = int(seed), reshuffle
        self._sequence_length: int = getattr(reader, "sequence_length", None) or 0
        self._next_pass = self._reached = _Place(0)
        # A loader that draws ahead of its loop, and where its pass began.
        self._prefetching: tuple[Prefetcher, _Place] | None = None
        # What the caller has asked for since the last pass began.
        self._named_epoch: int | None = None
        self._resumed_at: _Place | None = None
        self._may_be_discarded = False

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self._next_pass.epoch

    def __len__(self) -> int:
        """Count the batches in a whole epoch."""
        return self._items // self._global_batch_size

    def __iter__(self) -> Iterator[list[int]]:
        # Loaders make iterators that they never use, so a pass begins only when it is drawn from.
        self._start_at(self._next_pass)
        return self._pass()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reached": self._handed_out() or self._reached, "_prefetching": None}

    def set_epoch(self, epoch: int) -> None:
        """Name the next pass's epoch. If it was just resumed, the pass is what is left of it."""
        self._named_epoch = epoch = int(epoch)
        if self._resumed_at == _Place(epoch + 1):
            self._start_at(_Place(epoch, self._items))
        elif self._resumed_at and self._resumed_at.epoch == epoch:
            self._start_at(self._resumed_at)
        else:
            self._start_at(_Place(epoch))

    def set_step(self, step: int) -> None:
        """Resume after this many global batches, counted from the start of epoch 0."""
        if step < 0:
            raise BpeSparkError(f"step is {step}. Give the number of batches trained on so far.")
        self._resume(self._place_after(step))

    def state_dict(self) -> dict[str, int]:
        """Return the place after the last batch that the loop got, the same on every rank."""
        if (place := self._handed_out()) is None:
            raise BpeSparkError(
                "The DataLoader's workers draw ahead of your loop, and the sampler cannot tell how "
                "far: it is inside another sampler, or in_order is off. Save your loop's step "
                "instead, and resume with set_step."
            )
        return self._state_at(place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved state, with this sampler's rank, world size and global batch size."""
        needed = {"version", "items", "seed", *_Place._fields}
        if missing := (needed | (_STAGE_KEYS if state.get("version") == 2 else set())) - {*state}:
            raise BpeSparkError(f"This is not a ShardSampler's state: it has no {min(missing)!r}.")
        if state["version"] > _VERSION:
            raise too_new("The sampler's state", state["version"], _VERSION)
        place = _Place(int(state["epoch"]), int(state["position"]))
        if (state["version"] == 2) != bool(self._stage_ends):
            raise BpeSparkError(
                "The state is of another dataset: only one of the two is a mix that is read in "
                "order. Read the same shards, or start a new sampler."
            )
        if state["items"] != self._items:
            place = self._place_in_other_stages(state, place)
        if self._stage_ends and self._landmark(_read_in_order(state)) != state["landmark"]:
            raise BpeSparkError(
                "The state is of another mix: this one differs in what has been read. Read the "
                "same stages, or go to a step of these with set_step."
            )
        self.seed, self._reshuffle = int(state["seed"]), bool(state.get("reshuffle"))
        self._resume(place)

    def batch_at(self, step: int) -> list[int]:
        """Return this rank's batch after `step` global batches, as `set_step` counts them."""
        return self._batch(*self._place_after(step))

    def _place_after(self, step: int) -> _Place:
        epoch, batches = divmod(int(step), len(self))
        return _Place(epoch, batches * self._global_batch_size)

    def _batch(self, epoch: int, position: int) -> list[int]:
        places, key = position + self._rank_offsets, f"{self.seed} {epoch}"
        if not self._stage_ends:
            places = permuted(places, self._items, key)
        elif epoch or self._reshuffle:
            for start, stop in pairwise([0, *self._stage_ends]):
                rows = np.flatnonzero((start <= places) & (places < stop))
                places[rows] = start + permuted(
                    places[rows] - start, stop - start, f"{key} {start}"
                )
        return list(places.tolist())

    def _place_in_other_stages(self, state: Mapping[str, Any], place: _Place) -> _Place:
        """Go on where stages that were read in order have been cut short, or added to."""
        if self._stage_ends and place == _Place(1):  # all that there was has been read
            place = _Place(0, _read_in_order(state))
        is_in_order = self._stage_ends and not (place.epoch or state["reshuffle"])
        has_same_items = is_in_order and state["sequence_length"] == self._sequence_length
        if has_same_items and place.position <= self._items:
            return place
        raise BpeSparkError(
            f"The state is of {state['items']:,} items, and this dataset has {self._items:,}. "
            "Read the same shards with the same sequence_length, or start a new sampler."
        )

    def _state_at(self, place: _Place) -> dict[str, int]:
        state = {"version": 1, "items": self._items, "seed": self.seed, **place._asdict()}
        if not self._stage_ends:
            return state
        state |= {
            "version": _VERSION,
            "reshuffle": int(self._reshuffle),
            "sequence_length": self._sequence_length,
            "global_batch_size": self._global_batch_size,
        }
        return state | {"landmark": self._landmark(_read_in_order(state))}

    def _landmark(self, position: int) -> int:
        """Hash an item shortly before this position. It moves seldom, since it must be read."""
        rounding = max(position.bit_length() - _LANDMARK_BITS, 0)
        if not (position := position >> rounding << rounding):
            return 0
        if position not in self._landmarks:
            self._landmarks = {position: zlib.crc32(self._reader[position - 1]["input_ids"])}
        return self._landmarks[position]

    def _handed_out(self) -> _Place | None:
        """Find the place after the last batch that the loop got, if that can be known."""
        if self._prefetching is None:
            return self._reached
        loader, (epoch, start) = self._prefetching
        if (batches := loader.handed_out(self)) is None:
            return None
        position = start + batches * self._global_batch_size
        is_over = position + self._global_batch_size > self._items
        return _Place(epoch + 1) if is_over else _Place(epoch, position)

    def _resume(self, place: _Place) -> None:
        self._resumed_at, named = place, self._named_epoch
        self._start_at(place)
        # StatefulDataLoader hands its state over only when it is iterated, after `set_epoch`.
        if named is not None and place <= _Place(named + 1):
            self.set_epoch(named)
        # If its epoch was over, it then prefetches from a pass, perhaps all of it, and drops that.
        self._may_be_discarded = named is not None and named > place.epoch

    def _start_at(self, place: _Place) -> None:
        self._next_pass = self._reached = place
        self._prefetching = None

    def _pass(self) -> Iterator[list[int]]:
        (epoch, start), advances_epoch = self._next_pass, not self._may_be_discarded
        self._named_epoch, self._resumed_at, self._may_be_discarded = None, None, False
        positions = range(start, self._items - self._global_batch_size + 1, self._global_batch_size)
        self._next_pass = _Place(epoch if positions else epoch + 1)
        loader = Prefetcher.of_caller()
        for position in positions:
            self._prefetching = (loader, _Place(epoch, start)) if loader else None
            self._reached = _Place(epoch, position + self._global_batch_size)
            # A loop that counts its steps never asks for the batch after the last.
            if position == positions[-1] and advances_epoch and self.epoch == epoch:
                self._next_pass = _Place(epoch + 1)
            yield self._batch(epoch, position)
        self._reached = self._next_pass


def _read_in_order(state: Mapping[str, Any]) -> int:
    """Count the items of the first epoch that a state of stages has behind it."""
    whole_epoch = state["items"] - state["items"] % state["global_batch_size"]
    return int(whole_epoch if state["epoch"] else state["position"])


def permuted(places: I64, size: int, key: str) -> I64:
    """Return the values at these positions in a permutation of `range(size)`.

    A Feistel network permutes the numbers below a power of four. One that lands past `size` goes
    through it again, until it does not.
    """
    half = np.uint64(max((size - 1).bit_length() + 1 >> 1, 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    round_keys = np.frombuffer(hashlib.shake_128(key.encode()).digest(8 * _ROUNDS), "<u8")
    values, pending = places.astype(np.uint64), np.arange(len(places))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & mask
        for round_key in round_keys:
            left, right = right, left ^ mix_bits(right ^ round_key) & mask
        values[pending] = left << half | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)
