"""Run a Spark action in a background thread, so that the driver can watch it and cancel it.

A job on a DataFrame can only return rows, so its Python values travel as rows of a key and a
pickle.
"""

import pickle
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

from bpe_spark.progress import Progress, log
from bpe_spark.spark.failures import job_failure, run_task
from bpe_spark.spark.private import map_in_arrow
from bpe_spark.spark.runner import Keyed

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 30


class BackgroundJob(ABC):
    """A running Spark action. Subclasses say how their kind of Spark tracks and cancels it."""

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
        """Return how many tasks are done, running and in all, or None if Spark does not say."""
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
        """Wait for the results, showing progress. Cancel the job if the wait is interrupted."""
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


def map_arrow_partitions(
    frame: Any, secret: str, task: Callable[[int, Any], Iterable[Any]], schema: str
) -> Any:
    """Return a DataFrame of what `task` yields for each partition's number and Arrow batches."""
    return map_in_arrow(frame, partial(_run_on_partition, secret, task), schema)


def _run_on_partition(
    secret: str, task: Callable[[int, Any], Iterable[Any]], batches: Any
) -> Iterator[Any]:
    from pyspark import TaskContext

    context: Any = TaskContext.get()
    return run_task(secret, task, context.partitionId(), batches)


ROWS = "key int, data binary"
_BATCH_BYTES = 4 << 20


def as_batches(keyed: Keyed) -> Iterator[Any]:
    """Pickle (key, value) pairs into Arrow batches with the schema `ROWS`."""
    import pyarrow as pa

    schema = pa.schema({"key": pa.int32(), "data": pa.binary()})
    keys, pickles, size = [], [], 0
    for key, value in keyed:
        keys.append(key)
        pickles.append(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        if (size := size + len(pickles[-1])) >= _BATCH_BYTES:
            yield pa.record_batch([keys, pickles], schema=schema)
            keys, pickles, size = [], [], 0
    if keys:
        yield pa.record_batch([keys, pickles], schema=schema)


def collect_values(rows: Any) -> list[Any]:
    """Collect and unpickle the rows' values, in the order of their keys."""
    return [pickle.loads(data) for _, data in sorted(rows.collect(), key=itemgetter(0))]


def result_row(
    task: Callable[[int, Iterable[Any]], object], partition: int, batches: Iterable[Any]
) -> Iterator[Any]:
    """Run `task` on a partition, and return its result as one row."""
    return as_batches([(partition, task(partition, batches))])
