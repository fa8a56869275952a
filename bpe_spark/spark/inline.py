"""A `Runner` that runs every task in this process, one after another, with no Spark."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from bpe_spark.spark.runner import (
    Capacity,
    Enclosed,
    Item,
    Job,
    Keyed,
    MiddleStage,
    Result,
    Shared,
    combined,
)


class InlineRunner:
    """Runs tasks in this process, for dry runs, compiling ahead and tests."""

    is_local, slots, capacity, driver_address = True, 1, Capacity(1), None

    def share(self, value: Item) -> Shared[Item]:
        return Enclosed(value)

    def map(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item], nbytes: int = 0
    ) -> list[Result]:
        return list(map(task, items))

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
        messages = send(items)
        if middle:
            groups = _grouped(messages)
            messages = [sent for key, group in groups.items() for sent in middle.send(key, group)]
        groups = {0: list(combined(messages, combine))} if combine else _grouped(messages)
        return [receive(partition, groups.get(partition, [])) for partition in range(partitions)]

    @contextmanager
    def pin(self, label: str, items: Sequence[Item]) -> Iterator[Callable[[Any], list[Any]]]:
        yield lambda task: self.map(label, task, items)

    def map_partitions(self, label: str, task: Any, frame: Any) -> NoReturn:
        raise TypeError("A DataFrame needs Spark.")

    def start(self, label: str, task: Callable[[Item], object], items: Sequence[Item]) -> Job:
        return _FinishedJob(self.map(label, task, items))


class _FinishedJob:
    def __init__(self, results: list[Any]) -> None:
        self._results = results

    def wait(self, seconds: float) -> bool:
        return True

    def results(self) -> list[Any]:
        return self._results

    def cancel(self) -> None:
        pass


def _grouped(messages: Keyed) -> dict[int, list[tuple[Any, Any]]]:
    groups = defaultdict(list)
    for message in messages:
        groups[message[0]].append(message)
    return groups
