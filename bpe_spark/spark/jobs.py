"""A Spark action in a thread of its own, so that the driver stays free, and can cancel it."""

import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from bpe_spark.progress import Progress, log
from bpe_spark.spark.failures import job_failure, run_task
from bpe_spark.spark.private import map_in_arrow

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 30


class BackgroundJob(ABC):
    def __init__(
        self, label: str, action: Callable[[], list[Any]], secret: str, is_local: bool
    ) -> None:
        self._label, self._secret, self._is_local = label, secret, is_local
        self._name = f"bpe-spark-{uuid.uuid4().hex}"
        self._results: list[Any] = []
        self._error: Exception | None = None
        self._done = threading.Event()
        threading.Thread(target=self._run, args=(action,), daemon=True).start()

    @abstractmethod
    def _name_thread(self) -> None:
        """Mark what this thread submits, so that `_interrupt` finds it."""

    @abstractmethod
    def _interrupt(self) -> None: ...

    def _tasks(self) -> tuple[int, int, int] | None:
        """How many are done, how many are running, and how many there are, if Spark says."""
        return None

    def wait(self, seconds: float) -> bool:
        return self._done.wait(seconds)

    def results(self) -> list[Any]:
        self._done.wait()
        if self._error is not None:
            raise job_failure(self._error, self._secret, self._is_local) from self._error
        return self._results

    def cancel(self) -> None:
        for _ in range(20):  # the job may not have reached the scheduler yet
            if self._done.is_set():
                return
            with suppress(Exception):
                self._interrupt()
            self._done.wait(0.25)

    def watch(self, show_progress: bool = True) -> list[Any]:
        """Wait for the results."""
        busy_at = time.monotonic()
        try:
            with Progress(self._label, shown=show_progress) as progress:
                while not self.wait(_POLL_SECONDS):
                    if (tasks := self._tasks()) is None:
                        continue
                    done, running, total = tasks
                    progress.update(done, total)
                    if running:
                        busy_at = time.monotonic()
                    elif time.monotonic() - busy_at > _PATIENCE_SECONDS:
                        busy_at = time.monotonic()
                        log.warning(f"{self._label}: waiting for Spark to offer an executor.")
        finally:
            self.cancel()
        return self.results()

    def _run(self, action: Callable[[], list[Any]]) -> None:
        try:
            self._name_thread()
            self._results = action()
        except Exception as error:
            self._error = error
        finally:
            self._done.set()


def on_partitions(
    frame: Any, secret: str, task: Callable[[int, Any], Iterable[Any]], schema: str
) -> Any:
    """The DataFrame of what the task makes of each partition's number and Arrow batches."""
    return map_in_arrow(frame, partial(_run_on_partition, secret, task), schema)


def _run_on_partition(
    secret: str, task: Callable[[int, Any], Iterable[Any]], batches: Any
) -> Iterator[Any]:
    from pyspark import TaskContext

    context: Any = TaskContext.get()
    return run_task(secret, task, context.partitionId(), batches)
