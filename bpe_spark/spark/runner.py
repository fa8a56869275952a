"""The `Runner` protocol: all that a command needs from whatever runs its tasks.

A task is a picklable function. It may run twice, and gives the same result when it does. A
BpeSparkError that it raises is raised on the driver. `label` names a job in progress and in logs.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Value = TypeVar("Value", covariant=True)
Keyed = Iterable[tuple[Any, Any]]
_TASK_BYTES, _LARGEST_TASK_BYTES = 512 << 20, 1 << 30
_MOST_TASKS_PER_SLOT = 32


class Shared(Protocol[Value]):
    """A value that many tasks read, such as a Spark broadcast."""

    @property
    def value(self) -> Value: ...

    def destroy(self) -> None: ...


@dataclass(frozen=True)
class Enclosed(Generic[Item]):
    """A shared value that is simply pickled with each task."""

    value: Item

    def destroy(self) -> None:
        pass


class Capacity(NamedTuple):
    """The slots and memory that a cluster could give, as far as its settings say."""

    most_slots: int | None = None
    slot_bytes: int | None = None  # the memory that one task may use
    is_elastic: bool = False  # whether waiting tasks bring more executors


class MiddleStage(NamedTuple):
    """A step between two shuffles: it takes one partition's messages, and sends them on."""

    send: Callable[[int, Keyed], Keyed]
    partitions: int


class Job(Protocol):
    """A job whose tasks run while the driver does something else."""

    def wait(self, seconds: float) -> bool:
        """Wait up to this long, and return whether the job has ended."""

    def results(self) -> list[Any]:
        """Wait for the job, and return its tasks' results or raise its error."""

    def cancel(self) -> None: ...


class Runner(Protocol):
    """Runs jobs of tasks, on Spark or in this process."""

    @property
    def is_local(self) -> bool:
        """Whether tasks run on the driver's machine."""

    @property
    def slots(self) -> int:
        """How many tasks can run at once on the executors that are up, or are asked for."""

    @property
    def capacity(self) -> Capacity: ...

    @property
    def driver_address(self) -> tuple[str, str] | None:
        """The address where the driver can listen, and the host name by which tasks reach it.

        It is None if no task can connect to the driver, as under Spark Connect.
        """

    def share(self, value: Item) -> Shared[Item]:
        """Send a value to each executor once, however many tasks use it."""

    def map(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item], nbytes: int = 0
    ) -> list[Result]:
        """Return the task's result for each item, in order.

        Given `nbytes`, the size of the work that all items stand for, one Spark task may take
        several items.
        """

    def map_partitions(
        self, label: str, task: Callable[[int, Iterable[Any]], Result], frame: Any
    ) -> list[Result]:
        """Return the task's result for each partition of a DataFrame, in order.

        The task gets the partition's number and its Arrow batches. Two attempts at one partition
        may see different rows, and the result is from the attempt that Spark accepted.
        """

    def shuffle(
        self,
        label: str,
        send: Callable[[Iterable[Item]], Keyed],
        items: Sequence[Item],
        nbytes: int,
        receive: Callable[[int, Keyed], Result],
        partitions: int,
        combine: Callable[[Any, Any], Any] | None = None,
        middle: MiddleStage | None = None,
    ) -> list[Result]:
        """Send messages between tasks, and return what `receive` makes of each partition's.

        `send` turns a share of the items into (partition, message) pairs. With `combine`, a key may
        be any name, and its messages arrive combined into one. With `middle`, `send` addresses that
        step's partitions. Results are in the partitions' order.
        """

    def start(self, label: str, task: Callable[[Item], object], items: Sequence[Item]) -> Job:
        """Start one task for each item, and return without waiting for them."""

    def pin(
        self, label: str, items: Sequence[Item]
    ) -> AbstractContextManager[Callable[[Callable[[Item], Any]], list[Any]]]:
        """Yield a `map` to call many times, which runs each item where it ran before."""


def combined(messages: Keyed, combine: Callable[[Any, Any], Any]) -> Keyed:
    """Combine the messages that have the same key into one."""
    totals: dict[Any, Any] = {}
    for key, message in messages:
        totals[key] = combine(totals[key], message) if key in totals else message
    return totals.items()


def task_shares(items: Sequence[Item], nbytes: int, slots: int) -> list[Sequence[Item]]:
    """Divide the items among tasks, and return each task's share.

    Without `nbytes`, each item gets a task. With it, each slot gets a few long tasks, and a large
    job gets more, so that an elastic cluster sees that it should grow. Items are dealt in turn,
    which evens out the work, unless they say that they are `cheaper_in_order`.
    """
    tasks = len(items)
    if nbytes:
        waves = min(math.ceil(nbytes / slots / _TASK_BYTES), _MOST_TASKS_PER_SLOT)
        tasks = min(max(slots * waves, nbytes // _LARGEST_TASK_BYTES), tasks)
    if tasks < len(items) and any(map(_is_cheaper_in_order, items)):
        cuts = (len(items) * task // tasks for task in range(tasks + 1))
        return [items[start:stop] for start, stop in pairwise(cuts)]
    return [items[task::tasks] for task in range(tasks)]


def _is_cheaper_in_order(item: Any) -> bool:
    """Ask an item, which may be wrapped with a name or a number."""
    if isinstance(item, tuple | list):
        return any(map(_is_cheaper_in_order, item))
    return getattr(item, "cheaper_in_order", False)
