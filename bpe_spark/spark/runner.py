"""All that a stage asks of whatever runs its tasks.

A task is a picklable function. It may run twice, and gives the same result when it does. A
BpeSparkError that it raises is raised on the driver. `label` names a job in progress and in logs.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Value = TypeVar("Value", covariant=True)
Keyed = Iterable[tuple[Any, Any]]


class Shared(Protocol[Value]):
    @property
    def value(self) -> Value: ...

    def destroy(self) -> None: ...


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
        """How many tasks can run at once."""

    @property
    def driver_address(self) -> tuple[str, str]:
        """Where the driver can listen, and the host name by which tasks reach it."""

    def share(self, value: Item) -> Shared[Item]:
        """Send a value to each executor once, however many tasks use it."""

    def map(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item], nbytes: int = 0
    ) -> list[Result]:
        """Each item's result, in order. Given the `nbytes` of all, one task may take several."""

    def map_rows(
        self, label: str, task: Callable[[int, Iterable[Any]], object], frame: Any
    ) -> None:
        """Give the task each partition of a DataFrame: its number, and its rows."""

    def shuffle(
        self,
        label: str,
        send: Callable[[Iterable[Item]], Keyed],
        items: Sequence[Item],
        nbytes: int,
        receive: Callable[[int, Keyed], Result],
        partitions: int,
        combine: Callable[[Any, Any], Any] | None = None,
    ) -> list[Result]:
        """`send` makes (partition, message) of some items, and `receive` gets one partition's.

        With `combine`, a key may be any name, and its messages arrive as one. Results are in order.
        """

    def start(self, label: str, task: Callable[[Item], object], items: Sequence[Item]) -> Job:
        """Start resident tasks, one for each item."""

    def pin(
        self, label: str, items: Sequence[Item]
    ) -> AbstractContextManager[Callable[[Callable[[Item], Any]], list[Any]]]:
        """A quiet `map` to call many times, which sends each item where it ran before."""
