"""Batches of indices for a training loop, which can stop and go on with any number of ranks.

An epoch's order is a seeded permutation that is computed place by place, so nothing is stored.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np

from bpe_spark.arrays import I64
from bpe_spark.errors import BpeSparkError, too_new
from bpe_spark.shards.ordering.shuffle import mix_bits

_VERSION, _ROUNDS = 1, 8


class ShardSampler:
    """A `batch_sampler` for PyTorch's `DataLoader`. It needs no torch itself.

    Each iteration goes on from the last batch to the end of its epoch. The ranks' batches, joined
    in order, are the same global batch for any world size. An epoch has whole global batches only,
    and the few items that it leaves out are others each time.

    Args:
        reader: A `ShardReader`, or any other dataset with a length.
        global_batch_size: The items in one step of all ranks together.
        rank: This process's number, from 0.
        world_size: The number of ranks. It must divide `global_batch_size`.
        seed: Of the order. Give every rank the same.
    """

    def __init__(
        self,
        reader: Sized,
        global_batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
    ) -> None:
        self._items, self._global = len(reader), global_batch_size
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
        self._own = np.arange(global_batch_size).reshape(world_size, -1)[rank]
        self.seed, self.epoch, self._position = int(seed), 0, 0

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        return self._items // self._global

    def __iter__(self) -> Iterator[list[int]]:
        while True:
            key = f"{self.seed} {self.epoch}"
            batch: list[int] = permuted(self._position + self._own, self._items, key).tolist()
            self._move_to(self.epoch, self._position + self._global)
            is_last = self._position == 0
            yield batch
            if is_last:
                return

    def set_epoch(self, epoch: int) -> None:
        """Start that epoch, unless it is the one under way. Epochs also advance by themselves."""
        if epoch != self.epoch:
            self._move_to(int(epoch), 0)

    def state_dict(self) -> dict[str, int]:
        """Where the next batch starts. It is the same on every rank."""
        place = {"epoch": self.epoch, "position": self._position}
        return {"version": _VERSION, "items": self._items, "seed": self.seed, **place}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from there, with this sampler's rank, world size and global batch size."""
        if missing := self.state_dict().keys() - state.keys():
            raise BpeSparkError(f"This is not a ShardSampler's state: it has no {min(missing)!r}.")
        if state["version"] > _VERSION:
            raise too_new("The sampler's state", state["version"], _VERSION)
        if state["items"] != self._items:
            raise BpeSparkError(
                f"The state is of {state['items']:,} items, and this dataset has {self._items:,}. "
                "Read the same shards with the same sequence_length, or start a new sampler."
            )
        self.seed = int(state["seed"])
        self._move_to(int(state["epoch"]), int(state["position"]))

    def _move_to(self, epoch: int, position: int) -> None:
        has_batch = position + self._global <= self._items
        self.epoch, self._position = (epoch, position) if has_batch else (epoch + 1, 0)


def permuted(places: I64, size: int, key: str) -> I64:
    """What stands at these places in a permutation of `range(size)`.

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
