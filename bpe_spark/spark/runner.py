"""All that a stage asks of whatever runs its tasks.

A task is a picklable function. It may run twice, and gives the same result when it does. A
BpeSparkError that it raises is raised on the driver. `label` names a job in progress and in logs.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Value = TypeVar("Value", covariant=True)
Keyed = Iterable[tuple[Any, Any]]
_TASK_BYTES, _LARGEST_TASK_BYTES = 512 << 20, 1 << 30
_MOST_TASKS_PER_SLOT = 32


class Shared(Protocol[Value]):
    @property
    def value(self) -> Value: ...

    def destroy(self) -> None: ...


@dataclass(frozen=True)
class Enclosed(Generic[Item]):
    """A shared value that simply travels with each job."""

    value: Item

    def destroy(self) -> None:
        pass


class Capacity(NamedTuple):
    """What the cluster could give, as far as its settings say."""

    most_slots: int | None = None
    slot_bytes: int | None = None  # the memory that one task may use
    is_elastic: bool = False  # whether waiting tasks bring more executors


class MiddleStage(NamedTuple):
    """A step between two shuffles: it takes one partition's messages, and sends them on."""

    send: Callable[[int, Keyed], Keyed]
    partitions: int


class Job(Protocol):
    """Tasks that run while the driver goes on."""

    def wait(self, seconds: float) -> bool:
        """Whether the job has ended."""

    def results(self) -> list[Any]: ...

    def cancel(self) -> None: ...


class Runner(Protocol):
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
        """Where the driver can listen, and the host name by which tasks reach it, if they can."""

    def share(self, value: Item) -> Shared[Item]:
        """Send a value to each executor once, however many tasks use it."""

    def map(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item], nbytes: int = 0
    ) -> list[Result]:
        """Each item's result, in order. Given the `nbytes` of all, one task may take several."""

    def map_partitions(
        self, label: str, task: Callable[[int, Iterable[Any]], Result], frame: Any
    ) -> list[Result]:
        """In order, what the task makes of each partition's number and Arrow batches.

        Attempts at one partition may see different rows. The result is of the one that Spark took.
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
        """`send` makes (partition, message) of some items, and `receive` gets one partition's.

        With `combine`, a key may be any name, and its messages arrive as one. Results are in order.
        With `middle`, `send` addresses that step's partitions.
        """

    def start(self, label: str, task: Callable[[Item], object], items: Sequence[Item]) -> Job:
        """Start resident tasks, one for each item."""

    def pin(
        self, label: str, items: Sequence[Item]
    ) -> AbstractContextManager[Callable[[Callable[[Item], Any]], list[Any]]]:
        """A quiet `map` to call many times, which sends each item where it ran before."""


def combined(messages: Keyed, combine: Callable[[Any, Any], Any]) -> Keyed:
    totals: dict[Any, Any] = {}
    for key, message in messages:
        totals[key] = combine(totals[key], message) if key in totals else message
    return totals.items()


def dealt(items: Sequence[Item], nbytes: int, slots: int) -> list[Sequence[Item]]:
    """Each task's items: a few long tasks a slot if they stand for `nbytes` of work, else one each.

    A large job gets more tasks, so that an elastic cluster sees that it should grow.
    """
    tasks = len(items)
    if nbytes:
        waves = min(math.ceil(nbytes / slots / _TASK_BYTES), _MOST_TASKS_PER_SLOT)
        tasks = min(max(slots * waves, nbytes // _LARGEST_TASK_BYTES), tasks)
    return [items[task::tasks] for task in range(tasks)]
